-- Which ready lanes a worker may serve, and in what order.
-- include: lanes
local LANES_IN_VIEW = 32

local function serves_queue(worker, queue)
  if not worker.queues then return true end
  for _, name in ipairs(worker.queues) do
    if name == queue then return true end
  end
  return false
end

local function can_run(worker, lane)
  return serves_queue(worker, lane.queue)
    and (not lane.task or call("SISMEMBER", worker.key .. ":tasks", lane.task) == 1)
end

local function indexes_of(worker)
  if worker.kind == "solo" then return {} end
  if not worker.queues then return { keys.ready_lanes } end
  local indexes = {}
  for i, queue in ipairs(worker.queues) do
    indexes[i] = queue_index(queue)
  end
  return indexes
end

local function ranked_lane(name, rank)
  local lane = get_lane(name)
  lane.rank = tonumber(rank)
  return lane
end

local function by_rank(a, b)
  return a.rank < b.rank
end

-- Returns the best lanes in order, whether there are others, and whether suspects wait for this
-- worker's supervisor to give them a process each.
local function ready_lanes(worker)
  local lanes, has_suspects = {}, false
  for _, index in ipairs(indexes_of(worker)) do
    local found = call("ZRANGE", index, "0", LANES_IN_VIEW, "WITHSCORES")
    for i = 1, #found, 2 do
      lanes[#lanes + 1] = ranked_lane(found[i], found[i + 1])
    end
  end
  local held = call("ZRANGE", keys.held_lanes, "0", "-1", "WITHSCORES")
  for i = 1, #held, 2 do
    local lane = ranked_lane(held[i], held[i + 1])
    if can_run(worker, lane) then
      local is_suspect = lane.hold == "suspect"
      if is_suspect and worker.kind == "supervised" then
        has_suspects = true
      elseif is_suspect or worker.kind ~= "solo" then
        lanes[#lanes + 1] = lane
      end
    end
  end
  table.sort(lanes, by_rank)
  local has_others = #lanes > LANES_IN_VIEW
  for i = #lanes, LANES_IN_VIEW + 1, -1 do
    lanes[i] = nil
  end
  return lanes, has_others, has_suspects
end

-- Of the lanes below the first of `lanes`, the one served least recently. Beyond those in view,
-- only the head of each priority can be it.
local function longest_passed_over(worker, lanes, has_others, may_backfill)
  local top, oldest = lanes[1].priority, nil
  local function consider(lane)
    if lane.priority < top and (may_backfill or not lane.is_backfill) then
      if not oldest or lane.rank % TURNS < oldest.rank % TURNS then oldest = lane end
    end
  end
  for _, lane in ipairs(lanes) do
    consider(lane)
  end
  for _, index in ipairs(has_others and indexes_of(worker) or {}) do
    local below = lanes[#lanes].priority
    repeat
      local from = first_rank(below - 1)
      local head = call("ZRANGEBYSCORE", index, from, "+inf", "WITHSCORES", "LIMIT", "0", "1")
      if head[1] then
        local lane = ranked_lane(head[1], head[2])
        consider(lane)
        below = lane.priority
      end
    until not head[1]
  end
  return oldest
end
