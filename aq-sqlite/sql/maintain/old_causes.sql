UPDATE aq_miss SET cause = '' WHERE at <= ?1 AND cause <> ''
