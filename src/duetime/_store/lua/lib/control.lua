-- Ending and reviving jobs from outside a worker. What a user asks for is answered with a word.
local control = {}
local jobs, placing = lib.jobs, lib.placing

-- cancel: scheduled, ready or waiting -> cancelled. A running job is marked, and ends as cancelled
-- when its worker lets go of it. `claims` is from `workers.find_claims`.
function control.cancel(job, claims)
  if job.status ~= "open" then return "ended" end
  if job.extras.key then
    local holder, follow_up = lib.unique.find(job.task, job.extras.key)
    if holder == job.id and follow_up then control.cancel(jobs.load(follow_up), claims) end
  end

  local claim = claims[job.id]
  if claim then
    job.history.cancelled = true
    jobs.save(job)
    call("SADD", claim.worker .. ":cancels", job.id)
    lib.lanes.ring(claim.worker .. ":bell")
  else
    placing.withdraw(job)
    lib.finish.job(job, "cancelled")
  end
  return "done"
end

-- expire: ready or waiting -> expired. Returns whether it did. `is_taken`: as in `withdraw`.
function control.expire_if_overdue(job, is_taken)
  if not job.extras.expires or now <= (tonumber(call("ZSCORE", keys.expiries, job.id)) or now) then return false end
  placing.withdraw(job, is_taken)
  lib.finish.job(job, "expired")
  return true
end

-- retry: failed, cancelled or expired -> ready, with all its retries again
function control.retry(job)
  local run = job.extras.run
  if run and run[4] then return "backfill" end
  if job.status == "open" or job.status == "complete" then return job.status end
  if job.extras.key and lib.unique.find(job.task, job.extras.key) then return "key_taken" end
  local parents = job.history.parents
  local refusal = (parents or job.history.has_dependents) and lib.dependents.why_no_retry(job)
  if refusal then return refusal end

  if job.extras.key then lib.unique.set(job, job.id) end
  if job.status == "failed" then lib.retention.count_failed(-1) end
  job.status, job.finished, job.history = "open", nil, { failures = 0, crashes = 0 }
  if run then lib.firing.add_extra_run(job) end
  if parents then lib.dependents.link(job, parents) end
  placing.requeue(job, now)
  return "done"
end

function control.delete(job)
  if job.status == "open" then return "open" end
  if job.status == "failed" then lib.retention.count_failed(-1) end
  jobs.erase({ job.id })
  return "done"
end

return control
