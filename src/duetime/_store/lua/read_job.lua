-- read_job: a job at one instant
-- ARGV     1 job id
-- Returns  [its description (see reading), its arguments if they are kept apart], or nil
-- flags: no-writes
local job = lib.jobs.load(ARGV[1])
if not job then return false end
local claim = job.status == "open" and lib.workers.find_claims({ job.id })[job.id]
return { lib.reading.describe(job, claim), call("HGET", keys.payloads, job.id) }
