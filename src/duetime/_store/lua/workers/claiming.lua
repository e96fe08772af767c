--- Shares a worker's free slots between the lanes in its view. A higher priority goes first, equal
--- lanes take turns, and a lane that has long been passed over gets a job.
local batch = require("workers.batch")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local turns = require("runtime.turns")
local view = require("workers.view")

local claiming = {}

local LANES_PER_ROUND = 8 -- equal lanes share a claim; more would make their batches tiny

---@class Claim One exchange's claiming: what goes in, and what comes out.
---@field worker Worker
---@field jobs Batch
---@field free integer Slots.
---@field backfill integer How many of them may go to backfill runs.
---@field aged integer How many may go to jobs that have been passed over.
---@field is_contested? boolean Other lanes may be waiting, so a lane that is served loses its turn.
---@field live_left? boolean Jobs that the worker could run are still ready.
---@field backfill_left? boolean
---@field has_suspects? boolean

---@param claim Claim
---@param lane Lane
local function room_for(claim, lane)
  if ready.is_drained(lane) then return 0 end
  return lane.is_backfill and math.min(claim.free, claim.backfill) or claim.free
end

--- Returns how many jobs it claimed.
---@param claim Claim
---@param lane Lane
local function claim_from(tx, claim, lane, count)
  local claimed = batch.claim(tx, claim.jobs, claim.worker, lane, count)
  local is_drained = ready.is_drained(lane)
  -- Jobs that did not start use up room too, which bounds the script. The worker comes again.
  local used = is_drained and claimed or count
  claim.free = claim.free - used
  if lane.is_backfill then claim.backfill = claim.backfill - used end
  if claim.is_contested and not is_drained then ready.end_turn(tx, lane) end
  return claimed
end

--- Serves found[from..to], which have one priority, in turns.
local function claim_from_equals(tx, claim, found, from, to)
  local share = math.ceil(claim.free / math.min(to - from + 1, LANES_PER_ROUND))
  repeat
    local has_served = false
    for at = from, to do
      local count = math.min(share, room_for(claim, found[at]))
      if count > 0 then
        claim_from(tx, claim, found[at], count)
        has_served = true
      end
    end
  until not has_served or from == to
end

---@param claim Claim
local function claim_aged(tx, claim, found)
  local worker, ids = claim.worker, claim.jobs.ids
  local lane = view.longest_passed_over(tx, worker, found, claim.backfill > 0)
  if lane then
    local earned = math.floor(worker.passed_over / turns.PASSES_PER_AGED_JOB)
    local claimed = claim_from(tx, claim, lane, math.min(earned, claim.aged, room_for(claim, lane)))
    claim.jobs.aged = { unpack(ids, #ids - claimed + 1) }
  end
  worker.passed_over = lane and worker.passed_over % turns.PASSES_PER_AGED_JOB or 0
end

--- Notes what is still ready, and returns whether any of it is below the first lane's priority.
---@param claim Claim
---@param found View
local function note_what_is_left(tx, claim, found)
  local last, has_passed_any = found[#found], found.has_others
  if found.has_others then
    claim.backfill_left = last and last.is_backfill or nil
    claim.live_left = not claim.backfill_left or nil
  end
  for at = 1, #found do
    local lane = found[at]
    if not ready.is_drained(lane) then
      claim[lane.is_backfill and "backfill_left" or "live_left"] = true
      has_passed_any = has_passed_any or lane.priority < found[1].priority
      -- A worker that leaves jobs behind passes the wake-up on.
      if not lane.task then lanes.wake(tx, lane) end
    end
  end
  return has_passed_any
end

---@param tx Transaction
---@param claim Claim
function claiming.claim(tx, claim)
  local worker = claim.worker
  local found = view.of(tx, worker)
  claim.is_contested, claim.has_suspects = #found > 1 or worker.queues ~= nil, found.has_suspects
  local has_earned_aged = worker.passed_over >= turns.PASSES_PER_AGED_JOB
  if has_earned_aged and #found > 1 and claim.free > 0 and claim.aged > 0 then
    claim_aged(tx, claim, found)
  end

  local before, from = #claim.jobs.ids, 1
  for to = 1, #found do
    if to == #found or found[to + 1].priority ~= found[from].priority then
      claim_from_equals(tx, claim, found, from, to)
      from = to + 1
    end
  end
  local has_passed_any = note_what_is_left(tx, claim, found)
  worker.passed_over = has_passed_any and worker.passed_over + #claim.jobs.ids - before or 0
end

return claiming
