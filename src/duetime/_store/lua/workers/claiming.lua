--- Shares a worker's free slots between the lanes in its view. A higher priority goes first, equal
--- lanes take turns, and a lane that has long been passed over gets a job.
local allowance = require("workers.allowance")
local batch = require("workers.batch")
local ready = require("jobs.ready")
local turns = require("runtime.turns")
local view = require("workers.view")

local claiming = {}

local LANES_PER_ROUND = 8 -- equal lanes share a claim; more would make their batches tiny
local MOST_BACKFILL_RUNS = 100 -- each costs several commands, so more would make a long script

---@class Room What a worker can still take in this exchange.
---@field worker Worker
---@field jobs Batch What it has taken.
---@field free integer Slots.
---@field backfill integer How many of them may go to backfill runs.
---@field aged integer How many may go to jobs that have been passed over.
---@field is_contested? boolean Other lanes may be waiting, so a lane that is served loses its turn.

--- Whether the worker could take more from the lane.
---@param room Room
---@param state ReadyLane
local function has_more(room, state)
  local lane = state.lane
  return not state.is_drained
    and (not lane.task or allowance.covers(room.worker.allowance, lane.kind))
end

--- Claims up to `most` of the lane's jobs, and returns whether there was room to try.
---@param room Room
---@param state ReadyLane
local function claim_from(tx, room, state, most)
  local lane, is_backfill = state.lane, state.lane.is_backfill
  -- A job beyond the allowance would be taken out of its lane, and lose its place.
  if lane.task and allowance.is_needed(lane.kind) then most = math.min(most, 1) end
  local count = math.min(most, room.free, is_backfill and room.backfill or most)
  if count <= 0 or not has_more(room, state) then return false end
  local claimed = batch.claim(tx, room.jobs, room.worker, state, count)
  -- Jobs that did not start use up room too, which bounds the script. The worker comes again.
  local used = state.is_drained and claimed or count
  room.free = room.free - used
  if is_backfill then room.backfill = room.backfill - used end
  if room.is_contested and not state.is_drained then ready.end_turn(tx, state) end
  return true
end

--- Serves found[from..to], which have one priority, in turns.
local function claim_from_equals(tx, room, found, from, to)
  local share = math.ceil(room.free / math.min(to - from + 1, LANES_PER_ROUND))
  repeat
    local has_served = false
    for at = from, to do
      has_served = claim_from(tx, room, found[at], share) or has_served
    end
  until not has_served
end

---@param room Room
local function claim_aged(tx, room, found)
  local worker, ids = room.worker, room.jobs.ids
  local state, before = view.longest_passed_over(tx, worker, found, room.backfill > 0), #ids
  if state then
    local earned = math.floor(worker.passed_over / turns.PASSES_PER_AGED_JOB)
    claim_from(tx, room, state, math.min(earned, room.aged))
    room.jobs.aged = { unpack(ids, before + 1) }
  end
  worker.passed_over = state and worker.passed_over % turns.PASSES_PER_AGED_JOB or 0
end

---@param room Room
---@param found View
local function claim_from_many(tx, room, found)
  local worker, ids, from = room.worker, room.jobs.ids, 1
  room.is_contested = true
  if worker.passed_over >= turns.PASSES_PER_AGED_JOB and room.free > 0 and room.aged > 0 then
    claim_aged(tx, room, found)
  end
  local before = #ids
  for to = 1, #found do
    if to == #found or found[to + 1].lane.priority ~= found[from].lane.priority then
      claim_from_equals(tx, room, found, from, to)
      from = to + 1
    end
  end
  local has_passed_any = found.has_others
  for _, state in ipairs(found) do
    local is_lower = state.lane.priority < found[1].lane.priority
    has_passed_any = has_passed_any or is_lower and not state.is_drained
  end
  worker.passed_over = has_passed_any and worker.passed_over + #ids - before or 0
end

--- A worker's only lane stays listed when it runs dry, since its next job is likely to come soon.
---@param room Room
---@param state ReadyLane
local function claim_from_only(tx, room, state)
  room.is_contested, room.worker.passed_over = room.worker.queues ~= nil, 0
  claim_from(tx, room, state, room.free)
  if state.listing == "found" and not state.lane.task then state.listing = "kept" end
end

--- A job in quarantine gets no company, so that a crash can only be its own.
---@param room Room
---@param found View
local function claim_quarantined(tx, room, found)
  local ids = room.jobs.ids
  local before = #ids
  for _, state in ipairs(found) do
    if state.lane.kind == "quarantine" then claim_from(tx, room, state, 1) end
    if #ids > before then room.free = 0 end
  end
end

---@param tx Transaction
---@param room Room
---@return boolean live_left Live jobs that the worker could run may still be ready.
---@return boolean backfill_left The same for backfill runs.
function claiming.claim(tx, room)
  local found = view.of(tx, room.worker)
  if room.backfill > MOST_BACKFILL_RUNS then room.backfill = MOST_BACKFILL_RUNS end
  if found.has_quarantine then claim_quarantined(tx, room, found) end
  if #found > 1 then
    claim_from_many(tx, room, found)
  elseif found[1] then
    claim_from_only(tx, room, found[1])
  end

  local live_left, backfill_left = false, false
  for at = 1, #found do
    local state = found[at]
    if has_more(room, state) or at == #found and found.has_others then
      live_left = live_left or not state.lane.is_backfill
      backfill_left = backfill_left or state.lane.is_backfill
    end
  end
  return live_left or found.has_others == true and #found == 0, backfill_left
end

return claiming
