-- change_jobs: cancels, retries or deletes jobs
-- ARGV     1 receipt, 2 "cancel", "retry" or "delete"; then job ids
-- Returns  a word for each job: "done", or why not (see control), or "not_found"
-- flags: allow-oom
return lib.once.apply(function()
  local ids, words = { unpack(ARGV, 3) }, {}
  local claims = ARGV[2] == "cancel" and lib.workers.find_claims(ids)
  for i, id in ipairs(ids) do
    local job = lib.jobs.load(id)
    words[i] = job and lib.control[ARGV[2]](job, claims) or "not_found"
  end
  return words
end)
