-- Which ready lanes a worker may serve, and in what order.
local ranking = {}
local lanes = lib.lanes
local LANES_IN_VIEW = 32

function ranking.can_run(worker, lane)
  return lib.workers.serves(worker, lane.queue)
    and (not lane.task or lib.workers.knows(worker.key, lane.task))
end

local function indexes_of(worker)
  if worker.kind == "solo" then return {} end
  if not worker.queues then return { keys.ready_lanes } end
  local indexes = {}
  for i, queue in ipairs(worker.queues) do
    indexes[i] = lanes.queue_index(queue)
  end
  return indexes
end

local function ranked_lane(name, rank)
  local lane = lanes.get(name)
  lane.rank, lane.is_listed = tonumber(rank), true
  return lane
end

local function by_rank(a, b)
  return a.rank < b.rank
end

-- Returns the best lanes in order, whether there are others, and whether suspects wait for this
-- worker's supervisor to give them a process each.
function ranking.in_view(worker)
  local view, has_suspects = {}, false
  for _, index in ipairs(indexes_of(worker)) do
    local found = call("ZRANGE", index, "0", tostring(LANES_IN_VIEW), "WITHSCORES")
    for i = 1, #found, 2 do
      view[#view + 1] = ranked_lane(found[i], found[i + 1])
    end
  end
  local function add_if_runnable(lane)
    if not ranking.can_run(worker, lane) then return end
    local is_suspect = lane.hold == "suspect"
    if is_suspect and worker.kind == "supervised" then
      has_suspects = true
    elseif is_suspect or worker.kind ~= "solo" then
      view[#view + 1] = lane
    end
  end
  local held = call("ZRANGE", keys.held_lanes, "0", "-1", "WITHSCORES")
  for i = 1, #held, 2 do
    add_if_runnable(ranked_lane(held[i], held[i + 1]))
  end
  for place, lane in ipairs(lanes.in_hand or {}) do
    lane.rank = lanes.rank_in_hand(lane, place)
    add_if_runnable(lane)
  end
  table.sort(view, by_rank)
  local has_others = #view > LANES_IN_VIEW
  for i = #view, LANES_IN_VIEW + 1, -1 do
    view[i] = nil
  end
  return view, has_others, has_suspects
end

-- Of the lanes below the first in view, the one served least recently. Beyond those in view, only
-- the head of each priority can be it.
function ranking.longest_passed_over(worker, view, has_others, may_backfill)
  local top, oldest = view[1].priority, nil
  local function consider(lane)
    if lane.priority < top and (may_backfill or not lane.is_backfill) then
      if not oldest or lane.rank % lanes.TURNS < oldest.rank % lanes.TURNS then oldest = lane end
    end
  end
  for _, lane in ipairs(view) do
    consider(lane)
  end
  for _, index in ipairs(has_others and indexes_of(worker) or {}) do
    local below = view[#view].priority
    repeat
      local from = lanes.first_rank(below - 1)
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

return ranking
