--- Jobs whose arguments do not fit a worker's version of their task, as during a deploy. They wait
--- in a lane for their task and the cause, which each worker sees until it has refused one of them.
local agenda = require("runtime.agenda")
local finish = require("jobs.finish")
local problems = require("jobs.problems")
local records = require("jobs.records")
local requeueing = require("workers.requeueing")

local call = redis.call
local misfits = {}

local PATIENCE = 3600 * 1000

---@class Misfit
---@field cause string A short name, which is the same for the same problem.
---@field problem Problem
---@field until_at integer

---@param job Job
local function fail(tx, job)
  job.attempts = job.attempts + 1
  problems.add(tx, job, job.history.misfit.problem)
  finish.job(tx, job, "failed")
end

--- For a job that the worker holds.
---@param tx Transaction
---@param worker Worker
---@param job Job
---@param outcome Outcome
function misfits.put_back(tx, worker, job, outcome)
  local before = job.history.misfit
  local until_at = before and before.until_at or tx.now + PATIENCE
  job.history.misfit = { cause = outcome.cause, problem = outcome.error, until_at = until_at }
  if until_at <= tx.now and not job.history.cancelled then return fail(tx, job) end
  -- Also the lane that it came from, or two workers would pass it to and fro.
  for _, misfit in ipairs({ job.history.misfit, before }) do
    call("SADD", worker.key .. ":misfits", job.task .. "\t" .. misfit.cause)
  end
  agenda.schedule(tx, agenda.item("misfit", job.id), until_at)
  requeueing.requeue(tx, job, { lane_kind = "unfit" })
end

--- The handler of one that has waited long enough.
---@type Handler
function misfits.give_up(tx, id)
  local job = records.load(tx, id)
  if job and job.location == "lane" and job.history.lane_kind == "unfit" then fail(tx, job) end
end

return misfits
