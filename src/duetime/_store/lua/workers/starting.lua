--- What may still keep a job from starting, once it has been taken from its lane.
local agenda = require("runtime.agenda")
local finish = require("jobs.finish")
local limits = require("flow.limits")
local location = require("jobs.location")
local reading = require("rules.reading")
local records = require("jobs.records")
local requeueing = require("workers.requeueing")
local runs = require("rules.runs")
local workers = require("workers.workers")

local starting = {}

local PERMIT_KEPT_FOR = 10 * 1000 -- by a suspect, while its process starts

--- Returns whether the job may start. If not, it has been queued again.
---@param tx Transaction
---@param worker Worker
---@param job Job
local function pass_limit(tx, worker, job)
  -- A worker that would hand the job back must use up none of its rate.
  if not workers.knows(worker, job.task) then
    requeueing.requeue(tx, job, { lane_kind = "unknown" })
  elseif not limits.acquire(tx, job) then
    requeueing.requeue(tx, job, { is_retrying = job.history.is_retrying })
  elseif location.is_suspect(job) then
    -- It takes its permit first, or it would lose each race while its process starts.
    requeueing.requeue(tx, job, { lane_kind = "suspect" })
    agenda.schedule(tx, agenda.item("suspect", job.id), tx.now + PERMIT_KEPT_FOR)
  else
    return true
  end
  return false
end

--- Returns whether the worker may have the job, and takes its permit if it needs one. If not, the
--- job has gone elsewhere.
---@param tx Transaction
---@param worker Worker
---@param job Job
function starting.may_start(tx, worker, job)
  if job.extras.expires and finish.expire_if_overdue(tx, job) then return false end
  local group_status = job.run and requeueing.group_status(tx, job)
  if group_status == "cancelled" then
    finish.job(tx, job, "cancelled")
    return false
  elseif group_status == "paused" then
    location.add_blocker(job, "group")
    requeueing.requeue(tx, job, {})
    return false
  elseif job.run and agenda.is_due(tx) and runs.is_outdated(tx, job) then
    -- The agenda rewrites a changed rule's runs, and has not come to this one yet.
    requeueing.requeue(tx, job, { is_retrying = job.history.is_retrying })
    return false
  end
  local verdict = job.run and reading.begin(tx, job) or "starts"
  if verdict == "lacks" then finish.job(tx, job, "cancelled") end
  if verdict == "waits" then requeueing.requeue(tx, job, {}) end
  if verdict ~= "starts" then return false end
  local has_permit = not job.limit or job.history.lane_kind == "suspect"
  return has_permit or pass_limit(tx, worker, job)
end

--- The handler of a limited suspect for which no process has come. It gives up its permit.
---@type Handler
function starting.give_up_on_suspect(tx, id)
  local job = records.load(tx, id)
  if job and job.location == "lane" and job.history.lane_kind == "suspect" then
    requeueing.requeue(tx, job, {})
  end
end

return starting
