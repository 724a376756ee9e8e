-- Running clients then read the catalog again, and with it the format. An edition keeps the queues' versions, on which
-- the nodes of a cluster must agree though each is renewed by itself.
UPDATE aq.state SET revision = aq._number_above(revision);
UPDATE aq.queue SET version = (SELECT revision FROM aq.state) WHERE current_setting('aq.is_new_format', true) = 'true';
