SELECT group_leader FROM aq_queue WHERE id = ?1
