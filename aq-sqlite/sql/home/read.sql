SELECT inode, created_at FROM aq_state
