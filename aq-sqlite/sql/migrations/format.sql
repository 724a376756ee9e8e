SELECT format FROM aq_state
