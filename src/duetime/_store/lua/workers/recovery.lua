--- Removing a worker. It is gone at once, and an agenda item deals with the jobs and the manifest that
--- it leaves. Its jobs go back to the front of their queues, and use no retry.
local agenda = require("runtime.agenda")
local batches = require("runtime.batches")
local claims = require("jobs.claims")
local collections = require("runtime.collections")
local declarations = require("workers.declarations")
local faults = require("runtime.faults")
local manifests = require("workers.manifests")
local records = require("jobs.records")
local requeueing = require("workers.requeueing")
local suspects = require("workers.suspects")
local transaction = require("runtime.transaction")
local wakeups = require("runtime.wakeups")

local call = redis.call
local recovery = {}

local BATCH = 50
local LOOK_AGAIN_AFTER = 10 * 1000 -- at jobs that could not be recovered

---@class Removal The cursor of the agenda item.
---@field worker_id string
---@field problem? Problem What its jobs' histories are to say. Nil if it left in good order.
---@field elect_at integer When what it declared gets another owner.
---@field part ":jobs"|":manifest"
---@field scan? string

--- Returns the agenda item.
---@param tx Transaction
---@param profile Profile
---@param problem? Problem
function recovery.remove(tx, profile, problem)
  local key, name = tx.keys.worker .. profile.id, records.id(transaction.reserve_numbers(tx, 1))
  batches.flush(tx, claims.key(tx, profile.id))
  -- Under another name, they do not mix with those of the same worker if it joins again.
  for _, part in ipairs({ ":jobs", ":manifest" }) do
    if call("EXISTS", key .. part) == 1 then
      call("RENAME", key .. part, tx.keys.removed .. name .. part)
    end
  end
  call("UNLINK", key, key .. ":tasks", key .. ":misfits", key .. ":cancels", key .. ":wakeup")
  call("ZREM", tx.keys.leases, profile.id)

  -- It may have been the only worker with its timer set.
  tx.summary.timers = nil
  if tx.summary.jobs_due_at or tx.summary.agenda_due_at then wakeups.send_to_any_worker(tx) end

  -- After a crash its supervisor gets a lease's time to start another process, so that an older
  -- declaration does not come back for a moment.
  local elect_at = problem and tx.now + profile.lease or tx.now
  tx.caches.profiles = nil
  manifests.retract_retention(tx)
  local item = agenda.item("recovery", name)
  agenda.start_steps(tx, item, {
    worker_id = profile.id,
    problem = problem,
    elect_at = elect_at,
    part = ":jobs",
  })
  return item
end

---@param removal Removal
local function recover(tx, id, removal)
  local job = records.load(tx, id)
  if not (job and claims.is_held_by(job, removal.worker_id)) then return end
  job.started = job.history.claimed_at
  if removal.problem then
    suspects.record_crash(tx, job, removal.problem)
  else
    requeueing.requeue(tx, job, { lane_kind = suspects.lane_kind(job) or "returned" })
  end
end

---@param removal Removal
local function recover_some_jobs(tx, key, removal)
  local ids
  ids, removal.scan = collections.scan("SSCAN", key, removal.scan, BATCH)
  for _, id in ipairs(ids) do
    if faults.contain(tx, id, recover, id, removal) then call("SREM", key, id) end
  end
  transaction.spend(tx, 2 * #ids)
end

---@param removal Removal
local function retract_some(tx, key, removal)
  local found
  found, removal.scan = collections.scan("HSCAN", key, removal.scan, BATCH)
  for subject in collections.pairs(found) do
    local retract = manifests.is_rule(subject) and declarations.retract or manifests.retract
    retract(tx, removal.worker_id, subject, removal.elect_at)
  end
  transaction.spend(tx, #found / 2)
  if not removal.scan then call("UNLINK", key) end
end

--- The handler of a removed worker.
---@type Handler
function recovery.go_on(tx, name)
  local key = tx.keys.removed .. name
  return agenda.step(tx, agenda.item("recovery", name), function(removal)
    local is_at_jobs = removal.part == ":jobs"
    local step = is_at_jobs and recover_some_jobs or retract_some
    step(tx, key .. removal.part, removal)
    if removal.scan then return tx.now end
    removal.part = is_at_jobs and ":manifest" or ":jobs"
    if is_at_jobs then return tx.now end
    return call("EXISTS", key .. ":jobs") == 1 and tx.now + LOOK_AGAIN_AFTER or nil
  end)
end

return recovery
