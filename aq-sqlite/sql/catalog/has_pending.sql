SELECT EXISTS (SELECT 1 FROM aq_copy
               WHERE queue_id = ?1 ->> 'queue' AND consumer = ?1 ->> 'consumer'
                 AND dead_reason IS NULL AND state <> 'processed')
