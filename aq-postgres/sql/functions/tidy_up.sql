-- What a function can leave in the session for the runner to trip over: a cursor that is run at the
-- commit, a search path, and temporary objects that hide others.
CLOSE ALL;
RESET ALL;
DISCARD TEMP
