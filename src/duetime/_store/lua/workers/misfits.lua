--- Jobs whose arguments do not fit a worker's version of their task, as during a deploy. They wait
--- in a lane for their task and the causes so far, which a worker sees until it has put one there.
local agenda = require("runtime.agenda")
local finish = require("jobs.finish")
local lanes = require("jobs.lanes")
local problems = require("jobs.problems")
local records = require("jobs.records")
local requeueing = require("workers.requeueing")
local transaction = require("runtime.transaction")
local view = require("workers.view")
local workers = require("workers.workers")

local call = redis.call
local misfits = {}

local PATIENCE, LOOK_AGAIN_AFTER = 3600 * 1000, 10 * 60 * 1000

---@class Misfit
---@field cause string Short names, each of which is the same for the same problem.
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
  local cause = before and before.cause or outcome.cause --[[@as string]]
  if not string.find(cause, outcome.cause, 1, true) then cause = cause .. "," .. outcome.cause end
  job.history.misfit = { cause = cause, problem = outcome.error, until_at = until_at }
  if until_at <= tx.now and not job.history.cancelled then return fail(tx, job) end
  call("SADD", worker.key .. ":misfits", job.task .. "\t" .. cause)
  agenda.schedule(tx, agenda.item("misfit", job.id), until_at)
  requeueing.requeue(tx, job, { lane_kind = "unfit" })
end

--- Whether its queue is paused, or a worker that has not refused it has yet to come to it.
---@param job Job
local function may_yet_start(tx, job)
  local lane = lanes.of(tx, job)
  for _, profile in ipairs(workers.profiles(tx)) do
    local worker = workers.load(tx, profile.id)
    transaction.spend(tx, 0.2)
    if worker and view.can_run(worker, lane) then return true end
  end
  return lanes.is_paused(tx, job.queue)
end

--- The handler of one that has waited long enough.
---@type Handler
function misfits.give_up(tx, id)
  local job = records.load(tx, id)
  if not (job and job.location == "lane" and job.history.lane_kind == "unfit") then return nil end
  if may_yet_start(tx, job) then return tx.now + LOOK_AGAIN_AFTER end
  fail(tx, job)
end

return misfits
