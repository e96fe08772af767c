-- cancel: scheduled, ready or waiting -> cancelled. A running job is marked, and ends as cancelled
-- when its worker lets go of it.
-- ARGV     1 receipt, 2 job id
-- Returns  "cancelled", "ended" if it had ended before, or "not_found"
-- flags: allow-oom
-- include: once finish workers
return once(function()
  local job = load_job(ARGV[2])
  if not job then return "not_found" end
  if job.status ~= "open" then return "ended" end

  local claim = find_claims({ job.id })[job.id]
  if claim then
    job.history.cancelled = true
    save_state(job)
    call("SADD", claim.worker .. ":cancels", job.id)
    ring(claim.worker .. ":bell")
  else
    withdraw(job)
    finish_job(job, "cancelled")
  end
  ring_bells()
  return "cancelled"
end)
