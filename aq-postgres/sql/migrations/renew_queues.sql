-- A new revision makes running clients read the catalog again, and with it the format.
UPDATE aq.state SET revision = aq._number_above(revision);
-- Only a new format gives the queues new versions. The nodes of a cluster must agree on those, and each is renewed by itself.
UPDATE aq.queue SET version = (SELECT revision FROM aq.state) WHERE current_setting('aq.is_new_format', true) = 'true';
