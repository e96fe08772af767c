-- retry: failed, cancelled or expired -> ready, with all its retries again
-- ARGV     1 receipt, 2 job id
-- Returns  "retried", or why not: "not_found", "open", "complete" or "backfill"
-- include: once jobs
return once(function()
  local job = load_job(ARGV[2])
  if not job then return "not_found" end
  if job.extras.run then return "backfill" end
  if job.status == "open" or job.status == "complete" then return job.status end

  job.status, job.finished, job.history = "open", nil, { failures = 0, crashes = 0 }
  requeue(job, now)
  ring_bells()
  return "retried"
end)
