-- renew: extends the leases of those workers that still have one
-- ARGV     worker ids
-- Returns  how many were renewed
-- flags: allow-oom
local renewed = 0
for _, id in ipairs(ARGV) do
  local worker = lib.workers.load(id)
  if worker then
    call("ZADD", keys.leases, real_now + worker.lease, id)
    call("HDEL", worker.key, "spared")
    renewed = renewed + 1
  end
end
-- Heartbeats show that the server is in reach even while every event loop is blocked.
if renewed > 0 and is_upkeep_due() then lib.upkeep.run() end
return commit(renewed)
