-- read_workers: the workers whose lease holds
-- Returns  [[id, profile, when it joined, jobs running, the tasks of some of them]]
-- flags: no-writes
local MOST_NAMED = 100
local workers = {}
for i, id in ipairs(call("ZRANGEBYSCORE", keys.leases, real_now, "+inf")) do
  local key, tasks = keys.worker .. id, {}
  for _, job_id in ipairs(call("HRANDFIELD", key .. ":claims", MOST_NAMED)) do
    local record = call("HGET", keys.jobs, job_id)
    tasks[#tasks + 1] = record and lib.jobs.parse(job_id, record).task or nil
  end
  local stored = call("HMGET", key, "profile", "joined_at")
  workers[i] = { id, stored[1], tonumber(stored[2]), call("HLEN", key .. ":claims"), tasks }
end
return workers
