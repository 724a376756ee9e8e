SELECT DISTINCT holder FROM aq_copy INDEXED BY aq_copy_in_flight WHERE state = 'in_flight'
