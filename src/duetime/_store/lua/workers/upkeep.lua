--- Chores that any worker or producer does in passing, each in a bounded batch.
local collections = require("runtime.collections")
local faults = require("runtime.faults")
local errors = require("runtime.errors")
local finish = require("jobs.finish")
local groups = require("rules.groups")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local receipts = require("runtime.receipts")
local records = require("jobs.records")
local recovery = require("workers.recovery")
local retention = require("jobs.retention")
local schedule = require("jobs.schedule")
local suspects = require("workers.suspects")
local timers = require("workers.timers")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")
local unique = require("flow.unique")
local workers = require("workers.workers")

local call = redis.call
local upkeep = {}

local SILENCE = 700 -- longer than an idle worker's poll
local MOST_SPARED = 5 -- times in a row, or a dead worker could keep its jobs for ever
local LANE_IDLE = 5000
local GROUP_AGE = 30 * 24 * 3600 * 1000
local BATCH = 50

--- If nobody has called for a while, the server was out of reach or its clock jumped. Each worker
--- that could have lost its lease that way gets a full one to report back. If the clock has
--- stepped back, that must not let the dead keep their jobs for longer.
local function adjust_leases(tx, silence)
  for _, profile in ipairs((silence > SILENCE or silence < 0) and workers.profiles(tx) or {}) do
    local key, full_lease = tx.keys.worker .. profile.id, tx.real_now + profile.lease
    if silence < 0 then
      call("ZADD", tx.keys.leases, "LT", full_lease, profile.id)
    elseif silence >= profile.lease / 2 and call("HINCRBY", key, "spared", 1) <= MOST_SPARED then
      call("ZADD", tx.keys.leases, "GT", full_lease, profile.id)
    end
  end
end

--- The caller is alive, whatever its lease says.
local function remove_one_silent_worker(tx, caller_id)
  local first, second = unpack(collections.scored_up_to(tx.keys.leases, tx.real_now, "2"))
  local id = first ~= caller_id and first or second
  if not id then return false end
  local profile = workers.profile(tx, id)
  if profile then
    recovery.remove(tx, profile, { suspects.LOST, "the lease of worker " .. id .. " ran out", "" })
  else
    call("ZREM", tx.keys.leases, id)
  end
  return true
end

local function expire_job(tx, id)
  local job = records.load(tx, id)
  if not (job and finish.expire_if_overdue(tx, job)) then call("ZREM", tx.keys.expiries, id) end
end

local function expire_jobs(tx)
  local ids = collections.scored_up_to(tx.keys.expiries, tx.now - 1, BATCH)
  for _, id in ipairs(ids) do
    local is_done, retry_at = faults.contain(tx, id, expire_job, id)
    if not is_done then call("ZADD", tx.keys.expiries, "XX", retry_at, id) end
  end
  return #ids == BATCH
end

local function drop_idle_lanes(tx)
  for _, name in ipairs(collections.scored_up_to(tx.keys.lanes, tx.real_now - LANE_IDLE, BATCH)) do
    local lane = lanes.get(tx, name)
    local has_waiting = call("EXISTS", lane.due, tx.keys.blocked .. lane.queue) > 0
    if has_waiting or ready.count(tx, lane) > 0 then
      lanes.register(tx, lane)
    else
      ready.drop(tx, lane)
      schedule.drop(tx, lane)
      lanes.unregister(tx, lane)
    end
  end
end

local function drop_one_old_group(tx)
  local id = unpack(collections.scored_up_to(tx.keys.ended_groups, tx.now - GROUP_AGE, "1"))
  if id then groups.drop(tx, id) end
  return id ~= nil
end

--- Each returns whether it has work left over.
local CHORES = {
  { name = "leases", run = remove_one_silent_worker },
  { name = "expiry", run = expire_jobs },
  { name = "retention", run = retention.trim },
  { name = "keys", run = unique.sweep },
  { name = "groups", run = drop_one_old_group },
  { name = "timetables", run = timetables.sweep },
  { name = "lanes", run = drop_idle_lanes },
  { name = "receipts", run = receipts.sweep },
  { name = "faults", run = faults.sweep },
}

--- Returns whether work was left over, which the next call then takes up.
---@param tx Transaction
---@param caller_id? string
function upkeep.run(tx, caller_id)
  adjust_leases(tx, tx.real_now - (tx.summary.tended_at or tx.real_now))
  tx.summary.tended_at = tx.real_now
  local has_more = false
  for _, chore in ipairs(CHORES) do
    local is_done, result = errors.try(chore.run, tx, caller_id)
    if not is_done then faults.report(tx, "upkeep\t" .. chore.name, result) end
    has_more = has_more or is_done and result == true
  end
  if has_more then
    timers.hasten_upkeep(tx)
    transaction.spend(tx, BATCH)
  end
  return has_more
end

return upkeep
