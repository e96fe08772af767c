-- A lane is one priority of one queue: a sorted set of jobs that are not due yet, and a stream of
-- jobs that are. Its name is "priority:queue". Jobs that came back from a worker have lanes of
-- their own, named with a tab and the hold: "returned", or "unknown" or "suspect" and their task.
-- include: meta
local TOP_PRIORITY = 100
local BACKFILL_OFFSET = 201 -- puts a backfill's lanes below every live one
local TURNS = 2 ^ 44 -- a rank is the priority, then the turn at which the lane was last served

local lanes_by_name, lanes_to_ring = {}, {}

local function get_lane(name)
  local lane = lanes_by_name[name]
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
    lanes_by_name[name] = lane
  end
  return lane
end

local function queue_index(queue)
  return keys.ready_lanes .. ":" .. queue
end

local function first_rank(priority)
  return (TOP_PRIORITY - priority) * TURNS
end

-- The bell for workers of every queue, and the one for workers that named this queue.
local function bells(kind, queue)
  return keys.bell .. kind, queue and keys.bell .. kind .. ":" .. queue
end

local function lane_bells(lane)
  return bells(lane.is_backfill and "backfill" or "live", lane.queue)
end

local function ring(bell)
  call("ZADD", bell, "0", "ring")
end

-- Scripts call this last: a lane that was filled and drained meanwhile wakes nobody.
local function ring_bells()
  for lane in pairs(lanes_to_ring) do
    if lane.task then
      for _, id in ipairs(call("ZRANGE", keys.leases, 0, -1)) do
        local worker = keys.worker .. id
        if call("SISMEMBER", worker .. ":tasks", lane.task) == 1 then ring(worker .. ":bell") end
      end
    else
      local for_all, for_queue = lane_bells(lane)
      ring(for_all)
      ring(for_queue)
    end
  end
end

local function mark_in_use(lane)
  call("ZADD", keys.lanes, real_now, lane.name)
end

-- Puts the lane behind its equals. Returned jobs have waited once already, and go first.
local function take_turn(lane)
  local turn = lane.hold == "returned" and 0 or call("HINCRBY", keys.meta, "last_turn", "1")
  local rank = first_rank(lane.priority) + turn
  if lane.task then
    call("ZADD", keys.held_lanes, rank, lane.name)
  else
    call("ZADD", keys.ready_lanes, rank, lane.name)
    call("ZADD", queue_index(lane.queue), rank, lane.name)
  end
end

local function mark_drained(lane)
  if lane.task then
    call("ZREM", keys.held_lanes, lane.name)
  else
    call("ZREM", keys.ready_lanes, lane.name)
    call("ZREM", queue_index(lane.queue), lane.name)
  end
  lanes_to_ring[lane] = nil
end

local function is_overdue(lane)
  local next_due = call("ZSCORE", keys.due_lanes, lane.name)
  return next_due and tonumber(next_due) <= now
end

local function make_ready(lane, ids)
  local ready = lane.ready
  for i = 1, #ids do
    call("XADD", ready, "*", "j", ids[i])
  end
  if not call("ZSCORE", lane.task and keys.held_lanes or keys.ready_lanes, lane.name) then
    take_turn(lane)
    mark_in_use(lane)
    lanes_to_ring[lane] = true
  end
end

-- `scored` alternates due times and ids, and `earliest` is the first of those times.
local function schedule(lane, scored, earliest)
  call("ZADD", lane.due, unpack(scored))
  if call("ZADD", keys.due_lanes, "LT", "CH", earliest, lane.name) == 1 then
    mark_in_use(lane)
    lanes_to_ring[lane] = true
  end
end
