--- Queueing a job again: one that a worker had, or one that a user retries.
local finish = require("jobs.finish")
local groups = require("rules.groups")
local location = require("jobs.location")
local runs = require("rules.runs")

local requeueing = {}

--- The status of the job's backfill group, if it has one.
---@param tx Transaction
---@param job Job
---@return GroupStatus?
function requeueing.group_status(tx, job)
  local group_id = job.run and job.run.group_id
  local group = group_id and groups.load(tx, group_id)
  return group and group.head.status or nil
end

--- A job that was cancelled while it ran ends instead.
---@param tx Transaction
---@param job Job
---@param change Change
function requeueing.requeue(tx, job, change)
  if job.history.cancelled then
    finish.job(tx, job, "cancelled")
  elseif job.run then
    runs.requeue(tx, job, change)
  else
    location.move(tx, job, "queued", change)
  end
end

return requeueing
