-- read_task: what the newest worker that knows a task has declared about it
-- ARGV     1 task name
-- Returns  the packed declaration, or nil
-- flags: no-writes
return call("HGET", keys.tasks, ARGV[1])
