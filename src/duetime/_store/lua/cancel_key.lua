-- cancel_key: cancels the unfinished job that holds a key, and its follow-up
-- ARGV     1 receipt, 2 task, 3 key
-- Returns  "done" or "not_found"
-- flags: allow-oom
return lib.once.apply(function()
  local holder, _, is_complete = lib.unique.find(ARGV[2], ARGV[3])
  local job = holder and not is_complete and lib.jobs.load(holder)
  return job and lib.control.cancel(job, lib.workers.find_claims({ holder })) or "not_found"
end)
