-- A lane is one priority of one queue: a sorted set of jobs that are not due yet, and a stream of
-- jobs that are. Its name is "priority:queue". Some jobs have lanes of their own, named with a tab
-- and the hold: "returned" from a worker, "limited", or "unknown" or "suspect" and their task.
local lanes = { TURNS = 2 ^ 44 } -- a rank is the priority, then the turn when it was last served
local TOP_PRIORITY = 100
local BACKFILL_OFFSET = 201 -- puts a backfill's lanes below every live one
local by_name, to_ring, paused = {}, {}, {}

function lanes.get(name)
  local lane = by_name[name]
  if not lane then
    local priority, queue, hold, task = string.match(name, "^(-?%d+):([^\t]*)\t?([^\t]*)\t?(.*)$")
    priority = tonumber(priority)
    lane = {
      name = name,
      priority = priority,
      queue = queue,
      hold = hold,
      task = task ~= "" and task,
      is_backfill = priority < -TOP_PRIORITY,
      due = keys.due .. name,
      ready = keys.ready .. name,
    }
    by_name[name] = lane
  end
  return lane
end

function lanes.find(priority, queue, is_backfill, hold)
  local level = string.format("%d:", is_backfill and priority - BACKFILL_OFFSET or priority)
  return lanes.get(level .. queue .. (hold and "\t" .. hold or ""))
end

-- Every lane in use, or those of one queue.
function lanes.all(queue)
  local found = {}
  for _, name in ipairs(call("ZRANGE", keys.lanes, 0, -1)) do
    local lane = lanes.get(name)
    if not queue or lane.queue == queue then found[#found + 1] = lane end
  end
  return found
end

function lanes.queue_index(queue)
  return keys.ready_lanes .. ":" .. queue
end

function lanes.first_rank(priority)
  return (TOP_PRIORITY - priority) * lanes.TURNS
end

function lanes.is_paused(queue)
  if paused[queue] == nil then paused[queue] = call("SISMEMBER", keys.paused_queues, queue) == 1 end
  return paused[queue]
end

-- The bell for workers of every queue or, with `queue`, for those that named it.
function lanes.bell(is_backfill, queue)
  return keys.bell .. (is_backfill and "backfill" or "live") .. (queue and ":" .. queue or "")
end

function lanes.ring(bell)
  call("ZADD", bell, "0", "ring")
end

-- The bells ring at the end: a lane that was filled and drained meanwhile wakes nobody.
function lanes.wake(lane)
  to_ring[lane] = true
end

on_commit(function()
  local bells = {}
  for lane in pairs(to_ring) do
    if lane.task then
      for _, worker in ipairs(lib.workers.keys()) do
        if lib.workers.knows(worker, lane.task) then bells[worker .. ":bell"] = true end
      end
    else
      bells[lanes.bell(lane.is_backfill)], bells[lanes.bell(lane.is_backfill, lane.queue)] = true, true
    end
  end
  for bell in pairs(bells) do
    lanes.ring(bell)
  end
end)

function lanes.mark_in_use(lane)
  if not lane.is_marked then call("ZADD", keys.lanes, string.format("%d", real_now), lane.name) end
  lane.is_marked = true
end

-- Puts the lane behind its equals. Returned jobs have waited once already, and go first.
function lanes.take_turn(lane)
  local turn = lane.hold == "returned" and 0 or call("HINCRBY", keys.meta, "last_turn", "1")
  local rank = string.format("%d", lanes.first_rank(lane.priority) + turn)
  if lane.task then
    call("ZADD", keys.held_lanes, rank, lane.name)
  else
    call("ZADD", keys.ready_lanes, rank, lane.name)
    call("ZADD", lanes.queue_index(lane.queue), rank, lane.name)
  end
end

-- As if it had just taken its turn. `place` orders the lanes in hand.
function lanes.rank_in_hand(lane, place)
  return lanes.first_rank(lane.priority) + (lane.hold == "returned" and 0 or lanes.TURNS / 2 + place)
end

function lanes.unlist(lane)
  if lane.task then
    call("ZREM", keys.held_lanes, lane.name)
  else
    call("ZREM", keys.ready_lanes, lane.name)
    call("ZREM", lanes.queue_index(lane.queue), lane.name)
  end
  to_ring[lane], lane.is_listed = nil, false
end

local function is_listed(lane)
  if lane.is_listed == nil then
    lane.is_listed = call("ZSCORE", lane.task and keys.held_lanes or keys.ready_lanes, lane.name) and true
  end
  return lane.is_listed
end

-- Shows the lane to workers, unless its queue is paused.
function lanes.list(lane)
  if is_listed(lane) then return end
  lanes.mark_in_use(lane)
  if not lanes.is_paused(lane.queue) then
    lanes.take_turn(lane)
    lanes.wake(lane)
    lane.is_listed = true
  end
end

function lanes.is_overdue(lane)
  local next_due = call("ZSCORE", keys.due_lanes, lane.name)
  return next_due and tonumber(next_due) <= now
end

function lanes.make_ready(lane, ids)
  if lanes.in_hand and not lane.in_hand and not (is_listed(lane) or lanes.is_paused(lane.queue)) then
    lane.in_hand, lanes.in_hand[#lanes.in_hand + 1] = {}, lane
  end
  local in_hand, ready = lane.in_hand, lane.ready
  for i = 1, #ids do
    if in_hand then in_hand[#in_hand + 1] = ids[i] else call("XADD", ready, "*", "j", ids[i]) end
  end
  if not in_hand then lanes.list(lane) end
end

-- An exchange is about to claim. Until `put_down`, jobs that become ready in an empty lane stay in
-- hand, so that those which this worker takes need not pass through the stream.
function lanes.keep_in_hand()
  lanes.in_hand = {}
end

function lanes.put_down()
  local held = lanes.in_hand
  lanes.in_hand = nil
  for _, was_served in ipairs({ false, true }) do -- the order of their turns
    for _, lane in ipairs(held) do
      local ids = (lane.was_served or false) == was_served and lane.in_hand
      if ids then lane.in_hand = nil end
      if ids and #ids > 0 then lanes.make_ready(lane, ids) end
    end
  end
end

-- `scored` alternates due times and ids, and `earliest` is the first of those times.
function lanes.schedule(lane, scored, earliest)
  call("ZADD", lane.due, unpack(scored))
  if call("ZADD", keys.due_lanes, "LT", "CH", earliest, lane.name) == 1 then
    lanes.mark_in_use(lane)
    lanes.wake(lane)
  end
end

-- A stream entry cannot be found by job id, so that of a withdrawn job stays, marked to be
-- skipped. The field "all" counts the marks.
function lanes.mark_void(lane, id, change)
  for _, field in ipairs({ id, "all" }) do
    local void = keys.void .. lane.name
    if call("HINCRBY", void, field, change) == 0 then call("HDEL", void, field) end
  end
end

function lanes.count_ready(lane)
  return call("XLEN", lane.ready) - (tonumber(call("HGET", keys.void .. lane.name, "all")) or 0)
end

return lanes
