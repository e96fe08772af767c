-- read_state: the little that a wait for a result needs
-- ARGV     1 job id
-- Returns  [task, state], or nil
-- flags: no-writes
-- include: jobs
local record = call("HGET", keys.jobs, ARGV[1])
return record and { parse_job(ARGV[1], record).task, call("HGET", keys.states, ARGV[1]) }
