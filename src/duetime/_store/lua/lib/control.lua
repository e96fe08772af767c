-- What a user can do to a job. Each function returns a word.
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

-- retry: failed, cancelled or expired -> ready, with all its retries again
function control.retry(job)
  local run = job.extras.run
  if run and run[4] then return "backfill" end
  if job.status == "open" or job.status == "complete" then return job.status end
  if job.extras.key then
    if lib.unique.find(job.task, job.extras.key) then return "key_taken" end
    lib.unique.set(job, job.id)
  end

  if job.status == "failed" then lib.retention.count_failed(-1) end
  job.status, job.finished, job.history = "open", nil, { failures = 0, crashes = 0 }
  if run then lib.firing.add_extra_run(job) end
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
