SELECT id, signal FROM aq_queue
