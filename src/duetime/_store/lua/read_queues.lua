-- read_queues: the jobs of each queue by status, and how late its oldest waiting job is
-- Returns  packed [{name, scheduled, ready, waiting, running, lateness in ms}]
-- flags: no-writes
-- include: jobs
local HEAD_ENTRIES = 20 -- how far to look past void entries
local queues, by_name = {}, {}

local function queue_named(name)
  if not by_name[name] then
    by_name[name] = { name = name, scheduled = 0, ready = 0, waiting = 0, running = 0, lateness = 0 }
    queues[#queues + 1] = by_name[name]
  end
  return by_name[name]
end

local function earliest_due(lane)
  for _, entry in ipairs(call("XRANGE", lane.ready, "-", "+", "COUNT", HEAD_ENTRIES)) do
    local id = entry[2][2]
    local job = call("HEXISTS", keys.void .. lane.name, id) == 0 and load_job(id)
    if job then return job.history.due end
  end
  return tonumber(call("ZRANGE", lane.due, 0, 0, "WITHSCORES")[2]) or now
end

for _, name in ipairs(call("ZRANGE", keys.lanes, 0, -1)) do
  local lane = get_lane(name)
  local queue = queue_named(lane.queue)
  local overdue = call("ZCOUNT", lane.due, "-inf", now)
  local void = tonumber(call("HGET", keys.void .. name, "all")) or 0
  local status = lane.hold == "unknown" and "waiting" or "ready"
  queue[status] = queue[status] + call("XLEN", lane.ready) - void + overdue
  queue.scheduled = queue.scheduled + call("ZCARD", lane.due) - overdue
  queue.lateness = math.max(queue.lateness, now - earliest_due(lane))
end
for _, id in ipairs(call("ZRANGE", keys.leases, 0, -1)) do
  for _, claim in ipairs(call("HVALS", keys.worker .. id .. ":claims")) do
    local queue = queue_named(select(2, cmsgpack.unpack(claim)))
    queue.running = queue.running + 1
  end
end
return cmsgpack.pack(queues)
