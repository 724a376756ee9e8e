-- Members of groups get indexes of their own, so that a claim can find the other copies without
-- passing over a long group that is blocked.
DROP INDEX aq_copy_fresh;
DROP INDEX aq_copy_ready;
CREATE INDEX aq_copy_fresh ON aq_copy (location, reader, rank, seq, consumer)
    WHERE state = 'fresh' AND group_key IS NULL;
CREATE INDEX aq_copy_fresh_member ON aq_copy (location, reader, rank, seq, consumer)
    WHERE state = 'fresh' AND group_key IS NOT NULL;
CREATE INDEX aq_copy_ready ON aq_copy (location, reader, rank, seq, consumer)
    WHERE state = 'ready' AND group_key IS NULL;
CREATE INDEX aq_copy_ready_member ON aq_copy (location, reader, rank, seq, consumer)
    WHERE state = 'ready' AND group_key IS NOT NULL;
