UPDATE aq_state SET format = ?1
