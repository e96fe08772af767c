-- join: registers a worker, and publishes its tasks, rules and retention
-- ARGV     1 worker id, 2 its last exchange number, 3 its profile, 4 [task names], 5 [rules],
--          6 [age of finished jobs, age of failed jobs, bytes of each]
-- Returns  the key of large arguments, and the bells: its own, for live jobs, for backfill runs
-- flags: allow-oom
-- include: lanes workers
local id, profile = ARGV[1], cmsgpack.unpack(ARGV[3])
local key = keys.worker .. id

if not load_worker(id) then
  stamp_format()
  call("HSET", key, "profile", ARGV[3], "exchange", ARGV[2], "joined_at", now)
  call("ZADD", keys.leases, real_now + profile.lease, id)
  for _, task in ipairs(cmsgpack.unpack(ARGV[4])) do
    call("SADD", key .. ":tasks", task)
  end
  for _, rule in ipairs(cmsgpack.unpack(ARGV[5])) do
    call("HSET", keys.rules, rule.id, cmsgpack.pack(rule))
  end
  local finished_age, failed_age, bytes = unpack(cmsgpack.unpack(ARGV[6]))
  call("HSET", keys.meta, "finished_age", finished_age, "failed_age", failed_age, "bytes_cap", bytes)
end

local function bells_of(kind)
  if not profile.queues then return { (bells(kind)) } end
  local found = {}
  for i, queue in ipairs(profile.queues) do
    found[i] = select(2, bells(kind, queue))
  end
  return found
end

return { keys.payloads, { key .. ":bell" }, bells_of("live"), bells_of("backfill") }
