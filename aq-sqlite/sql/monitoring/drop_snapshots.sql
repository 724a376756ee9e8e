DELETE FROM aq_sample WHERE at IN (SELECT value FROM json_each(?1));
DELETE FROM aq_snapshot WHERE at IN (SELECT value FROM json_each(?1))
