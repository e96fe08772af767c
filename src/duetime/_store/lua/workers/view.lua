--- The ready lanes that a worker may serve, best first.
local collections = require("runtime.collections")
local indexes = require("jobs.indexes")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local turns = require("runtime.turns")
local workers = require("workers.workers")

local call = redis.call
local view = {}

local LANES_IN_VIEW, TASKS_IN_VIEW = 32, 32
local LAST_IN_VIEW = tostring(LANES_IN_VIEW)

---@class View
---@field [integer] Lane
---@field has_others? boolean More lanes are ready than it holds.
---@field has_suspects? boolean Suspects wait for the worker's supervisor to give each a process.

---@param worker Worker
---@param lane Lane
function view.can_run(tx, worker, lane)
  return workers.serves(worker, lane.queue)
    and (not lane.task or workers.knows(tx, worker, lane.task))
end

---@param found View
---@param worker Worker
---@param lane Lane
local function add(tx, found, worker, lane)
  if lanes.is_paused(tx, lane.queue) then
    -- The pause has yet to take this lane out of the indexes, and it hides others behind it.
    ready.touch(tx, lane)
    found.has_others = found.has_others or lane.is_listed
  elseif lane.kind == "suspect" and worker.kind == "supervised" then
    found.has_suspects = true
  elseif lane.kind == "suspect" or worker.kind ~= "isolated" then
    found[#found + 1] = lane
  end
end

local function listed_lane(tx, name, rank)
  local lane = lanes.get(tx, name)
  lane.rank, lane.is_listed = rank + 0, true
  return lane
end

local function add_index(tx, found, worker, key)
  for name, rank in collections.pairs(call("ZRANGE", key, "0", LAST_IN_VIEW, "WITHSCORES")) do
    add(tx, found, worker, listed_lane(tx, name, rank))
  end
end

local function add_restricted(tx, found, worker, scope, kind)
  local tasks = call("SINTER", indexes.tasks_key(tx, scope, kind), worker.key .. ":tasks")
  for at = 1, math.min(#tasks, TASKS_IN_VIEW) do
    add_index(tx, found, worker, indexes.restricted_key(tx, scope, kind, tasks[at]))
  end
end

local function by_rank(a, b) return a.rank < b.rank end

---@param tx Transaction
---@param worker Worker
---@return View
function view.of(tx, worker)
  local found = {} ---@type View
  for _, scope in ipairs(workers.scopes(worker)) do
    if worker.kind ~= "isolated" then add_index(tx, found, worker, indexes.key(tx, scope)) end
    if tx.summary.restricted_lanes then
      add_restricted(tx, found, worker, scope, "unknown")
      add_restricted(tx, found, worker, scope, "suspect")
    end
  end
  for _, lane in ipairs(ready.touched(tx)) do
    if lane.arrivals and not lane.is_listed and view.can_run(tx, worker, lane) then
      add(tx, found, worker, lane)
    end
  end

  if #found > 1 then table.sort(found, by_rank) end
  for at = #found, LANES_IN_VIEW + 1, -1 do
    found[at], found.has_others = nil, true
  end
  return found
end

--- Of the lanes below the first in view, the one served least recently.
---@param tx Transaction
---@param worker Worker
---@param found View
---@param may_backfill boolean
---@return Lane?
function view.longest_passed_over(tx, worker, found, may_backfill)
  local top, oldest = found[1].priority, nil
  local function consider(lane)
    local is_eligible = lane.priority < top and (may_backfill or not lane.is_backfill)
    if is_eligible and (not oldest or turns.is_older(lane.rank, oldest.rank)) then oldest = lane end
  end
  for _, lane in ipairs(found) do
    consider(lane)
  end
  local lowest = not may_backfill and lanes.LOWEST_LIVE_PRIORITY or nil
  for _, scope in
    ipairs(found.has_others and worker.kind ~= "isolated" and workers.scopes(worker) or {})
  do
    local name, rank =
      turns.longest_passed_over(indexes.key(tx, scope), found[#found].priority, lowest)
    local lane = name and listed_lane(tx, name, rank)
    if lane and not lanes.is_paused(tx, lane.queue) then consider(lane) end
  end
  return oldest
end

return view
