--- Cancels, retries, hastens or deletes jobs.
local cancelling = require("flow.cancelling")
local dependencies = require("flow.dependencies")
local logs = require("jobs.logs")
local manual = require("rules.manual")
local order = require("flow.order")
local pins = require("jobs.pins")
local records = require("jobs.records")
local requeueing = require("workers.requeueing")
local rules = require("rules.rules")
local status = require("jobs.status")
local steps = require("jobs.steps")
local unique = require("flow.unique")
local waits = require("flow.waits")

--- Each returns "done", or a word for why not.
---@type table<string, fun(tx: Transaction, job: Job): string>
local changes = { cancel = cancelling.cancel }

---@param job Job
local function why_no_retry(tx, job)
  if job.run and job.run.group_id then return "backfill" end
  if not job.finished then return "unfinished" end
  if job.location == "complete" then return "complete" end
  if job.extras.key and unique.find(tx, job.task, job.extras.key) then return "key_taken" end
  local is_related = job.history.has_dependents
    or job.history.has_pins
    or job.history.has_unknown_parents
  return is_related and dependencies.why_no_retry(tx, job)
end

--- The job is queued again, with all its retries. It keeps its steps, and goes last in its sequence.
function changes.retry(tx, job)
  local refusal = why_no_retry(tx, job)
  if refusal then return refusal end
  local before, rule = job.history, job.run and rules.get(tx, job.run.rule_id)
  local must_wait = dependencies.were_awaited(job)
  logs.remove(tx, job)
  job.history = { due = tx.now, first_due = tx.now, failures = 0, crashes = 0 }
  for _, name in ipairs({ "has_pins", "has_parents", "round", "order", "has_steps" }) do
    job.history[name] = before[name]
  end
  if before.has_steps and job.location == "failed" then steps.forget_timeout(tx, job) end
  if job.extras.key then unique.set(tx, job, job.id) end
  if rule then manual.add(tx, rule, job) end
  order.go_last(tx, job)
  if must_wait then dependencies.wait_again(tx, job) end
  requeueing.requeue(tx, job, { limit = false })
  return "done"
end

function changes.run_now(tx, job)
  local history = job.history
  if job.location == "blocked" and history.wait then
    waits.cut_short(tx, job)
    return "done"
  end
  if status.of_job(tx, job) ~= "scheduled" then return "not_scheduled" end
  history.first_due = math.min(records.first_due(job), tx.now)
  redis.call("ZREM", tx.keys.expiries, job.id) -- it counts from the new due time
  local change = { due = tx.now, lane_kind = history.lane_kind, is_retrying = history.is_retrying }
  requeueing.requeue(tx, job, change)
  return "done"
end

function changes.delete(tx, job)
  if not job.finished then return "unfinished" end
  logs.remove(tx, job)
  pins.let_go(tx, job)
  pins.note_deletion(tx, job)
  records.erase(tx, { job.id })
  return "done"
end

---@param tx Transaction
---@param request {change: "cancel"|"retry"|"run_now"|"delete", job_ids: string[]}
---@return {words: string[]} One for each job: as above, or "not_found".
return function(tx, request)
  local words = {}
  for at, id in ipairs(request.job_ids) do
    local job = records.load(tx, id)
    words[at] = job and changes[request.change](tx, job) or "not_found"
  end
  return { words = words }
end
