-- A job as users see it.
local reading = {}
local jobs = lib.jobs

-- Returns the job's status, and what it waits for if that is "waiting".
local function status_of(job, claim)
  local history = job.history
  if job.status ~= "open" then return job.status end
  if claim then return "running" end
  if history.due > now then return "scheduled" end
  if history.blockers then return "waiting", history.waits_for end
  if lib.lanes.is_paused(job.queue) then return "waiting", "queue" end
  if history.hold == "unknown" then return "waiting", "worker" end
  if jobs.limit_of(job) and call("ZSCORE", keys.blocked .. job.queue, job.id) then
    return "waiting", "limit"
  end
  return "ready"
end

-- [id, status, what it waits for, record, state without its result, errors, its claim]
function reading.describe(job, claim)
  local status, waits_for = status_of(job, claim)
  local errors = call("HGET", keys.errors, job.id)
  local held = claim and { claim.started, string.sub(claim.worker, #keys.worker + 1) }
  return { job.id, status, waits_for or false, job.record, jobs.pack_state(job), errors, held or false }
end

return reading
