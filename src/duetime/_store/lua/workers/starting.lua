--- What may still keep a job from starting, once it has been taken from its lane.
local agenda = require("runtime.agenda")
local allowance = require("workers.allowance")
local finish = require("jobs.finish")
local giving_up = require("jobs.giving_up")
local limits = require("flow.limits")
local location = require("jobs.location")
local reading = require("rules.reading")
local requeueing = require("workers.requeueing")
local runs = require("rules.runs")
local workers = require("workers.workers")

local starting = {}

--- Returns whether the job may start. If not, it has been queued again.
---@param tx Transaction
---@param worker Worker
---@param job Job
local function take_what_it_needs(tx, worker, job)
  local lacking, is_retrying = allowance.lacking(worker.allowance, job), job.history.is_retrying
  -- A worker that would hand the job back must use up none of its rate.
  if (job.limit or lacking) and not workers.knows(worker, job.task) then
    requeueing.requeue(tx, job, { lane_kind = "unknown" })
  elseif lacking or job.limit and not limits.acquire(tx, job) then
    requeueing.requeue(tx, job, { lane_kind = lacking, is_retrying = is_retrying })
  else
    allowance.spend(worker.allowance, job)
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
  if giving_up.fail_if_too_late(tx, job) then return false end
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
  local needs_only_a_slot = not (job.limit or job.extras.size) and job.history.crashes == 0
  return needs_only_a_slot or take_what_it_needs(tx, worker, job)
end

return starting
