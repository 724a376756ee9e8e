UPDATE aq_state SET inode = ?1, created_at = ?2
