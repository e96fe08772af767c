--- A lane's jobs that are not ready yet, and promoting those that are due.
local collections = require("runtime.collections")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")

local call = redis.call
local schedule = {}

local PROMOTE_BATCH, LANES_PER_BATCH = 250, 50

--- Whether the lane may have due jobs that are still to be promoted.
---@param tx Transaction
---@param lane Lane
function schedule.is_overdue(tx, lane)
  if (tx.summary.jobs_due_at or math.huge) > tx.now then return false end
  return (tonumber(call("ZSCORE", tx.keys.due_lanes, lane.name)) or math.huge) <= tx.now
end

---@param tx Transaction
---@param lane Lane
---@param scored (string|integer)[] It alternates due times and job ids.
---@param earliest integer The first of those times.
function schedule.add(tx, lane, scored, earliest)
  call("ZADD", lane.due, unpack(scored))
  if call("ZADD", tx.keys.due_lanes, "LT", "CH", earliest, lane.name) == 1 then
    tx.summary.jobs_due_at = math.min(earliest, tx.summary.jobs_due_at or earliest)
    lanes.register(tx, lane)
    lanes.wake(tx, lane) -- for a worker to set its timer
  end
end

---@param lane Lane
---@param id string
---@return boolean was_there
function schedule.remove(lane, id) return call("ZREM", lane.due, id) == 1 end

---@param tx Transaction
---@param lane Lane
---@param limit integer
function schedule.promote_lane(tx, lane, limit)
  local key = lane.due
  local ids = collections.pop_scored_up_to(key, tx.now, limit)
  if #ids > 0 then ready.add(tx, lane, ids) end
  local next_due = collections.first_score(key)
  if next_due then
    -- A lane that is still overdue goes behind those that have not had their share.
    call("ZADD", tx.keys.due_lanes, math.max(next_due, tx.now), lane.name)
  else
    call("ZREM", tx.keys.due_lanes, lane.name)
  end
end

---@param tx Transaction
local function find_next_due(tx) tx.summary.jobs_due_at = collections.first_score(tx.keys.due_lanes) end

--- Promotes a batch of due jobs, shared between their lanes.
---@param tx Transaction
function schedule.promote(tx)
  if (tx.summary.jobs_due_at or math.huge) > tx.now then return end
  local names = collections.scored_up_to(tx.keys.due_lanes, tx.now, LANES_PER_BATCH)
  for _, name in ipairs(names) do
    schedule.promote_lane(tx, lanes.get(tx, name), math.ceil(PROMOTE_BATCH / #names))
  end
  find_next_due(tx)
end

--- So that a claim of `count` jobs does not drain a lane while it has due jobs to promote.
---@param tx Transaction
---@param lane Lane
---@param count integer
function schedule.top_up(tx, lane, count)
  if schedule.is_overdue(tx, lane) and ready.count(tx, lane) <= count then
    schedule.promote_lane(tx, lane, count + 1)
  end
end

--- For a lane that has no scheduled job.
---@param tx Transaction
---@param lane Lane
function schedule.drop(tx, lane)
  if call("ZREM", tx.keys.due_lanes, lane.name) == 1 then find_next_due(tx) end
end

return schedule
