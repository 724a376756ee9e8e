-- Follows from_lane.sql: whether the lane has ?20 copies or more, and whether it has as many groups.
SELECT (SELECT count(*) FROM candidate) = ?20 AS is_deep, (
    WITH RECURSIVE name (group_key) AS (
        SELECT (SELECT min(group_key) FROM aq_copy INDEXED BY aq_copy_grouped WHERE location = ?1 AND reader = ?2 AND group_key IS NOT NULL)
        UNION ALL
        SELECT (SELECT min(group_key) FROM aq_copy INDEXED BY aq_copy_grouped WHERE location = ?1 AND reader = ?2 AND group_key > name.group_key)
        FROM name WHERE group_key IS NOT NULL
        LIMIT ?20)
    SELECT count(group_key) FROM name) = ?20 AS has_many_groups
