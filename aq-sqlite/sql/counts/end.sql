SELECT last_seq + 1 FROM aq_state
