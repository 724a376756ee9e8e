-- The group's members up to the first that is not due.
WITH member AS (
    SELECT * FROM aq_copy INDEXED BY aq_copy_grouped
    WHERE location = ?1 AND reader = ?2 AND group_key = ?15
      AND (holder = ?18 AND seq IN (SELECT value FROM json_each(?17))) IS NOT TRUE AND (expires_at <= ?3) IS NOT TRUE
    ORDER BY seq LIMIT ?10
), candidate AS (
    SELECT * FROM member
    WHERE coalesce(seq < (SELECT min(seq) FROM member WHERE state = 'waiting' AND due_at > ?3), true)
    ORDER BY seq LIMIT -1
)
