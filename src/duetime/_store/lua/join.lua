-- join: registers a worker, and publishes its tasks, limits, rules and retention
-- ARGV     1 worker id, 2 its last exchange number, 3 its profile, 4 the age of its supervisor in
--          ms, 5 {task name: declaration}, 6 [age of finished jobs, of failed jobs, bytes of each];
--          then each rule
-- Returns  [the key of large arguments, its own bell, those for live jobs, those for backfill
--          runs], or the ids on a cycle of rules, with nothing stored
-- flags: allow-oom
local id, profile = ARGV[1], cmsgpack.unpack(ARGV[3])
local key = keys.worker .. id

local function publish_tasks()
  for name, task in pairs(cmsgpack.unpack(ARGV[5])) do
    call("SADD", key .. ":tasks", name)
    call("HSET", keys.tasks, name, cmsgpack.pack(task))
    local limit = task.limit
    if limit then
      call("HSET", keys.limits, limit[1], cmsgpack.pack({ unpack(limit, 3) }))
      soon("limit\t" .. limit[1] .. "\t") -- its numbers may have grown
    end
  end
end

if not lib.workers.load(id) then
  local definitions = {}
  for i = 7, #ARGV do
    definitions[i - 6] = lib.rules.parse(ARGV[i])
  end
  local cycle = lib.rules.find_cycle(definitions)
  if cycle then return { "cycle", cycle } end

  stamp_format()
  call("HSET", key, "profile", ARGV[3], "exchange", ARGV[2], "joined_at", now, "born_at", real_now - ARGV[4])
  call("ZADD", keys.leases, real_now + profile.lease, id)
  publish_tasks()
  lib.declarations.declare(lib.workers.load(id), definitions)
  local finished_age, failed_age, bytes = unpack(cmsgpack.unpack(ARGV[6]))
  call("HSET", keys.meta, "finished_age", finished_age, "failed_age", failed_age, "bytes_cap", bytes)
end

local function bells(is_backfill)
  if not profile.queues then return { lib.lanes.bell(is_backfill) } end
  local found = {}
  for i, queue in ipairs(profile.queues) do
    found[i] = lib.lanes.bell(is_backfill, queue)
  end
  return found
end

return commit({ keys.payloads, { key .. ":bell" }, bells(false), bells(true) })
