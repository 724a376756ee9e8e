UPDATE aq_state SET revision = revision + 1 WHERE revision = ?1
