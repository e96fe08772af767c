-- read_queues: the jobs of each queue by status, and how late its oldest ready job is
-- Returns  packed [{name, paused, scheduled, ready, waiting, running, lateness in ms}]
-- flags: no-writes
local lanes = lib.lanes
local HEAD_ENTRIES = 20 -- how far to look past void entries
local queues, by_name = {}, {}

local function queue_named(name)
  if not by_name[name] then
    local blocked = keys.blocked .. name
    local waiting = call("ZCOUNT", blocked, "-inf", now)
    by_name[name] = {
      name = name,
      paused = lanes.is_paused(name),
      scheduled = call("ZCARD", blocked) - waiting,
      ready = 0,
      waiting = waiting,
      running = 0,
      lateness = 0,
    }
    queues[#queues + 1] = by_name[name]
  end
  return by_name[name]
end

local function earliest_due(lane)
  for _, entry in ipairs(call("XRANGE", lane.ready, "-", "+", "COUNT", HEAD_ENTRIES)) do
    local id = entry[2][2]
    local job = call("HEXISTS", keys.void .. lane.name, id) == 0 and lib.jobs.load(id)
    if job then return job.history.due end
  end
  return first_score(lane.due) or now
end

for _, lane in ipairs(lanes.all()) do
  local queue = queue_named(lane.queue)
  local overdue = call("ZCOUNT", lane.due, "-inf", now)
  local status = (queue.paused or lane.hold == "unknown") and "waiting" or "ready"
  queue[status] = queue[status] + lanes.count_ready(lane) + overdue
  queue.scheduled = queue.scheduled + call("ZCARD", lane.due) - overdue
  -- Backfill runs and limited jobs are meant to wait.
  if not lane.is_backfill and lane.hold ~= "limited" then
    queue.lateness = math.max(queue.lateness, now - earliest_due(lane))
  end
end
for _, name in ipairs(call("SMEMBERS", keys.paused_queues)) do
  queue_named(name)
end
for _, name in ipairs(call("HKEYS", keys.totals)) do -- so that an empty queue does not vanish
  if name ~= "(other)" then queue_named(name) end
end
for _, worker in ipairs(lib.workers.keys()) do
  for _, claim in ipairs(call("HVALS", worker .. ":claims")) do
    local queue = queue_named(select(2, lib.workers.parse_claim(claim)))
    queue.running = queue.running + 1
  end
end
return cmsgpack.pack(queues)
