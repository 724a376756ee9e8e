UPDATE aq_queue SET group_leader = ?2 WHERE id = ?1
