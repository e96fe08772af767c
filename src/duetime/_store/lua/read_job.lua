-- read_job: all that is known of a job, at one instant
-- ARGV     1 job id
-- Returns  [now, record, state, errors, large arguments, start of the current claim], or nil
-- flags: no-writes
-- include: jobs workers
local id = ARGV[1]
local record = call("HGET", keys.jobs, id)
if not record then return false end

local state = call("HGET", keys.states, id)
local claim = parse_job(id, record, state).status == "open" and find_claims({ id })[id]
local errors, payload = call("HGET", keys.errors, id), call("HGET", keys.payloads, id)
return { now, record, state, errors, payload, claim and claim.started or false }
