--- The lanes that a worker may serve and that may have ready jobs, best first.
local allowance = require("workers.allowance")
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
---@field [integer] ReadyLane
---@field has_others? boolean More lanes are listed than it holds.
---@field has_quarantine? boolean One of them is of that kind.

---@param worker Worker
---@param lane Lane
function view.can_run(worker, lane)
  return workers.serves(worker, lane.queue)
    and (
      not lane.task or workers.knows(worker, lane.task) and not workers.has_refused(worker, lane)
    )
end

---@param found View
---@param worker Worker
---@param state ReadyLane
local function add(tx, found, worker, state)
  local lane = state.lane
  if lanes.is_paused(tx, lane.queue) then
    -- If it is listed, the pause has yet to take it out, and it hides others behind it.
    found.has_others = found.has_others or state.listing and true
  elseif not lane.task or allowance.covers(worker.allowance, lane.kind) then
    found[#found + 1] = state
    if lane.kind == "quarantine" then found.has_quarantine = true end
  end
end

local function open_listed(tx, name, rank)
  local state = ready.open(tx, lanes.get(tx, name))
  state.rank, state.listing = rank + 0, "found"
  return state
end

local function add_index(tx, found, worker, key)
  local listed = call("ZRANGE", key, "0", LAST_IN_VIEW, "WITHSCORES")
  for at = 1, #listed, 2 do
    add(tx, found, worker, open_listed(tx, listed[at], listed[at + 1]))
  end
end

local function add_restricted(tx, found, worker, scope, kind)
  local tasks = call("SINTER", indexes.tasks_key(tx, scope, kind), worker.key .. ":tasks")
  for at = 1, math.min(#tasks, TASKS_IN_VIEW) do
    add_index(tx, found, worker, lanes.index_key(tx, scope, kind, tasks[at]))
  end
end

local function add_unfit(tx, found, worker, scope)
  local listed = call("SDIFF", indexes.tasks_key(tx, scope, "unfit"), worker.key .. ":misfits")
  for _, listed_as in ipairs(listed) do
    if #found < LANES_IN_VIEW and workers.knows(worker, string.match(listed_as, "^[^\t]*")) then
      add_index(tx, found, worker, lanes.index_key(tx, scope, "unfit", listed_as))
    end
  end
end

--- Adds the lanes that have got their jobs in this call, and are not listed yet.
---@param opened ReadyLane[]
local function add_unlisted(tx, found, worker, opened)
  for at = 1, #opened do
    local state = opened[at]
    if not state.listing and state.arrivals and view.can_run(worker, state.lane) then
      state.rank = ready.next_rank(tx, state.lane)
      add(tx, found, worker, state)
    end
  end
end

local function by_rank(a, b) return a.rank < b.rank end

---@param tx Transaction
---@param worker Worker
---@return View
function view.of(tx, worker)
  local found, opened = {}, tx.caches.ready ---@type View, ReadyLane[]?
  for at = 1, #worker.scopes do
    local scope = worker.scopes[at]
    add_index(tx, found, worker, lanes.index_key(tx, scope))
    if tx.summary.restricted_lanes then
      for _, kind in ipairs(allowance.KINDS) do
        add_restricted(tx, found, worker, scope, kind)
      end
      add_unfit(tx, found, worker, scope)
    end
  end
  if opened then add_unlisted(tx, found, worker, opened) end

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
---@return ReadyLane?
function view.longest_passed_over(tx, worker, found, may_backfill)
  local top, oldest = found[1].lane.priority, nil
  local function consider(state)
    local lane = state.lane
    local is_eligible = lane.priority < top and (may_backfill or not lane.is_backfill)
    if is_eligible and (not oldest or turns.is_older(state.rank, oldest.rank)) then
      oldest = state
    end
  end
  for _, state in ipairs(found) do
    consider(state)
  end
  if not found.has_others then return oldest end

  local last = found[#found].lane.priority
  local lowest = not may_backfill and lanes.LOWEST_LIVE_PRIORITY or nil
  for _, scope in ipairs(worker.scopes) do
    local name, rank = turns.longest_passed_over(lanes.index_key(tx, scope), last, lowest)
    local state = name and open_listed(tx, name, rank)
    if state and not lanes.is_paused(tx, state.lane.queue) then consider(state) end
  end
  return oldest
end

return view
