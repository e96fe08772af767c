-- promote: scheduled -> ready. This is the producer.
-- include: lanes
local PROMOTE_BATCH = 250

local function promote_lane(lane, limit)
  local ids = call("ZRANGEBYSCORE", lane.due, "-inf", now, "LIMIT", "0", limit)
  if #ids > 0 then
    call("ZREMRANGEBYRANK", lane.due, "0", #ids - 1)
    make_ready(lane, ids)
  end
  local next_due = call("ZRANGE", lane.due, "0", "0", "WITHSCORES")[2]
  if next_due then
    -- A lane that is still overdue goes behind those that have not had their share.
    call("ZADD", keys.due_lanes, math.max(tonumber(next_due), now), lane.name)
  else
    call("ZREM", keys.due_lanes, lane.name)
  end
  return #ids
end

local function promote()
  local names = call("ZRANGEBYSCORE", keys.due_lanes, "-inf", now, "LIMIT", "0", PROMOTE_BATCH)
  for _, name in ipairs(names) do
    promote_lane(get_lane(name), math.ceil(PROMOTE_BATCH / #names))
  end
end

-- Microseconds until the next job is due, or -1 if none is scheduled.
local function time_to_next_due()
  local next_due = call("ZRANGE", keys.due_lanes, "0", "0", "WITHSCORES")[2]
  return next_due and math.max(next_due * 1000 - now_us, 0) or -1
end
