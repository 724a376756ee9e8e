SELECT at FROM aq_snapshot ORDER BY at
