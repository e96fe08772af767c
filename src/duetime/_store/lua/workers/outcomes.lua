--- What else a worker reports about its jobs. A report on one it does not hold changes nothing.
local claims = require("jobs.claims")
local faults = require("runtime.faults")
local finish = require("jobs.finish")
local lanes = require("jobs.lanes")
local misfits = require("workers.misfits")
local order = require("flow.order")
local problems = require("jobs.problems")
local records = require("jobs.records")
local requeueing = require("workers.requeueing")
local suspects = require("workers.suspects")
local transaction = require("runtime.transaction")
local waits = require("flow.waits")

local outcomes = {}

---@alias Verb
---| "again" # It failed, and is retried in the same slot.
---| "retry" # It failed, and is retried later.
---| "fail" # It failed for good.
---| "crash" # The process that it had to itself has died.
---| "snooze" # It goes on later, and has used no attempt.
---| "wait" # It has begun `wait`, and has used no attempt.
---| "release" # It was stopped, by a shutdown or a cancel.
---| "decline" # It was not started, for no fault of its own. It may be put off.
---| "park" # It was not started, because the worker does not know its task.
---| "unfit" # It was not started, because its arguments do not fit, for `cause`.
---| "terms" # It was not started, because it lacks its task's `limit`, `order` or `give_up_after`.
---| "progress" # It is still running.
---| "stuck" # It is still running, at `stack`, although it was told to stop.

---@class Outcome
---@field job_id string
---@field verb Verb
---@field error? Problem
---@field due_kind? "a"|"d"
---@field due_millis? integer
---@field limit? table
---@field give_up_after? integer
---@field order? string
---@field wait? Wait
---@field progress? number[]
---@field cause? string
---@field stack? string

local NOT_STARTED = { decline = true, park = true, terms = true }

---@param job Job
local function may_retry_in_its_slot(tx, job)
  local is_held_back = job.limit or job.history.cancelled or lanes.is_paused(tx, job.queue)
  return not (is_held_back or records.is_too_late(tx, job))
    and requeueing.group_status(tx, job) ~= "paused"
end

---@param job Job
---@param outcome Outcome
---@return Change
local function change_for(tx, job, outcome)
  local verb = outcome.verb
  if verb == "park" then return { lane_kind = "unknown" } end
  if verb == "release" or NOT_STARTED[verb] then
    local due = outcome.due_millis and records.due_time(tx, "d", outcome.due_millis)
    return {
      due = due,
      lane_kind = suspects.lane_kind(job) or "returned",
      limit = outcome.limit,
      is_retrying = due and job.history.crashes > 0 or nil,
    }
  end
  -- One that needs a new permit, or has been paused, keeps its due time and so its turn.
  local due = verb ~= "again"
    and records.due_time(tx, outcome.due_kind or "d", outcome.due_millis or 0)
  return { due = due or nil, is_retrying = outcome.error and true }
end

--- Returns the job if the worker is to run it again at once.
---@param worker Worker
---@param outcome Outcome
---@return Job?
local function settle(tx, worker, outcome)
  local job, verb = records.load(tx, outcome.job_id), outcome.verb
  if not (job and claims.is_held_by(job, worker.id)) then return nil end
  local history = job.history
  if verb == "progress" or verb == "stuck" then
    history.progress, history.stack =
      outcome.progress or history.progress, outcome.stack or history.stack
    return records.save_state(tx, job)
  end

  history.give_up_after = outcome.give_up_after or history.give_up_after
  if outcome.order then
    order.leave(tx, job)
    job.order, history.order = outcome.order, outcome.order
    order.join(tx, job)
  end
  if verb == "unfit" then return misfits.put_back(tx, worker, job, outcome) end
  if not NOT_STARTED[verb] then
    job.started, history.misfit = history.claimed_at, nil
    if history.lane_kind == "unfit" then history.lane_kind = nil end
  end
  if verb == "crash" then return suspects.record_crash(tx, job, outcome.error, true) end
  if verb ~= "release" and not NOT_STARTED[verb] then suspects.clear(job) end
  if outcome.error then
    job.attempts, history.failures = job.attempts + 1, history.failures + 1
    problems.add(tx, job, outcome.error)
  elseif verb == "release" and history.cancelled then
    job.attempts = job.attempts + 1
  end
  if outcome.wait and not history.cancelled then waits.begin(tx, job, outcome.wait) end
  if verb == "again" and may_retry_in_its_slot(tx, job) then
    history.due, history.claimed_at, history.stack = tx.now, tx.now, nil
    records.save_state(tx, job)
    return job
  elseif verb == "fail" and not history.cancelled then
    finish.job(tx, job, "failed")
  else
    requeueing.requeue(tx, job, change_for(tx, job, outcome))
  end
end

--- Returns the jobs that the worker is to run again at once.
---@param tx Transaction
---@param worker Worker
---@param reported Outcome[]
---@return Job[]
function outcomes.record(tx, worker, reported)
  local kept = {}
  for _, outcome in ipairs(reported) do
    local is_done, job = faults.contain(tx, outcome.job_id, settle, worker, outcome)
    kept[#kept + 1] = is_done and job or nil
    transaction.spend(tx)
  end
  return kept
end

return outcomes
