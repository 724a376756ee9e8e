-- Raises what a deferred foreign key would raise at the commit. The savepoint undoes the trigger that
-- gives messages their commit order, which would otherwise keep its lock while the runner goes on.
SAVEPOINT aq_constraints;
SET CONSTRAINTS ALL IMMEDIATE;
ROLLBACK TO SAVEPOINT aq_constraints;
RELEASE SAVEPOINT aq_constraints
