-- promote: scheduled -> ready
local producer = {}
local lanes = lib.lanes
local PROMOTE_BATCH = 250
local POLL_US, FIRST_BACKUP_US, MOST_TIMERS = 500000, 4000, 5

function producer.promote_lane(lane, limit)
  local ids = call("ZRANGEBYSCORE", lane.due, "-inf", now, "LIMIT", "0", limit)
  if #ids > 0 then
    call("ZREMRANGEBYRANK", lane.due, "0", #ids - 1)
    lanes.make_ready(lane, ids)
  end
  local next_due = first_score(lane.due)
  if next_due then
    -- A lane that is still overdue goes behind those that have not had their share.
    call("ZADD", keys.due_lanes, math.max(next_due, now), lane.name)
  else
    call("ZREM", keys.due_lanes, lane.name)
  end
  return #ids
end

-- Sees to the agenda, which fires rules, and promotes a batch of due jobs.
function producer.produce()
  if (first_score(keys.agenda) or math.huge) <= now then lib.agenda.take_due() end
  if #pending > 0 then lib.agenda.work() end
  if (first_score(keys.due_lanes) or math.huge) > now then return end
  local names = call("ZRANGEBYSCORE", keys.due_lanes, "-inf", now, "LIMIT", "0", PROMOTE_BATCH)
  for _, name in ipairs(names) do
    producer.promote_lane(lanes.get(name), math.ceil(PROMOTE_BATCH / #names))
  end
end

-- When there is next something to produce, or nil.
function producer.next_due()
  local job, item = first_score(keys.due_lanes), first_score(keys.agenda)
  return job and item and math.min(job, item) or job or item
end

-- How many other workers have been told of this due time before this one.
local function place_among_timers(due, worker_id)
  local timers = meta[6] and cmsgpack.unpack(meta[6])
  timers = timers and timers[1] == due and timers or { due }
  for place = 2, #timers do
    if timers[place] == worker_id then return place - 2 end
  end
  if #timers > MOST_TIMERS then return MOST_TIMERS end
  timers[#timers + 1] = worker_id
  call("HSET", keys.meta, "timers", cmsgpack.pack(timers))
  return #timers - 2
end

-- The same in microseconds from now, or -1. If every idle worker woke for every job, a job would
-- cost more the more workers there are. So one is on time, and the others back it up, ever later.
function producer.wait_us(worker_id)
  local due = producer.next_due()
  if not due then return -1 end
  local wait = math.max(due * 1000 - now_us, 0)
  if wait == 0 or wait > POLL_US or test_clock or not worker_id then return wait end
  local place = place_among_timers(due, worker_id)
  return place == 0 and wait or wait + FIRST_BACKUP_US * 4 ^ (place - 1)
end

return producer
