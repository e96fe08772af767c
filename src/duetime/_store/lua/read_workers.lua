-- read_workers: the workers whose lease holds
-- Returns  [[id, profile, when it joined, jobs running]]
-- flags: no-writes
-- include: meta
local workers = {}
for i, id in ipairs(call("ZRANGEBYSCORE", keys.leases, real_now, "+inf")) do
  local key = keys.worker .. id
  local stored = call("HMGET", key, "profile", "joined_at")
  workers[i] = { id, stored[1], tonumber(stored[2]), call("HLEN", key .. ":claims") }
end
return workers
