SELECT edition FROM aq_state
