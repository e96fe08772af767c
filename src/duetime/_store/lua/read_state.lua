-- read_state: the little that a wait for a result needs
-- ARGV     1 job id
-- Returns  [task, state, the result if it is kept apart], or nil
-- flags: no-writes
local id = ARGV[1]
local record = call("HGET", keys.jobs, id)
return record and { lib.jobs.parse(id, record).task, call("HGET", keys.states, id), call("HGET", keys.results, id) }
