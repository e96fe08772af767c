-- join: registers a worker, and publishes its tasks, limits, rules and retention
-- ARGV     1 worker id, 2 its last exchange number, 3 its profile, 4 the age of its supervisor in
--          ms, 5 {task name: declaration}, 6 [age of finished jobs, of failed jobs, bytes of each];
--          then each rule
-- Returns  [the key of large arguments, its own bell, those for live jobs, those for backfill
--          runs], or the ids on a cycle of rules, with nothing stored
-- flags: allow-oom
local id, profile = ARGV[1], cmsgpack.unpack(ARGV[3])
local key = keys.worker .. id

local function publish_limit(name, numbers)
  local packed = cmsgpack.pack(numbers)
  if call("HGET", keys.limits, name) ~= packed then
    call("HSET", keys.limits, name, packed)
    soon("limits\t0")
  end
end

local function publish_tasks()
  for name, task in pairs(cmsgpack.unpack(ARGV[5])) do
    call("SADD", key .. ":tasks", name)
    call("HSET", keys.tasks, name, cmsgpack.pack(task))
    local limit, own_name = task.limit, "task:" .. name
    if limit then publish_limit(limit[1], { unpack(limit, 3) }) end
    local has_lost_its_own = not (limit and limit[1] == own_name) and call("HEXISTS", keys.limits, own_name) == 1
    if has_lost_its_own then publish_limit(own_name, limit and { unpack(limit, 3) } or { 0, 0, 0 }) end
  end
end

if not lib.workers.load(id) then
  local definitions = {}
  for i = 7, #ARGV do
    definitions[i - 6] = lib.rules.parse(ARGV[i])
  end
  -- A rule that only other versions of the code declare must not keep this one from starting.
  local cycle = lib.rules.find_cycle(definitions, function(stored)
    return not lib.rules.state(stored).owner
  end)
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
