SELECT coalesce(max(id), 0) FROM aq_failure
