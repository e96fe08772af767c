--- A run is a job that covers one window of a rule. It is live, manual or part of a backfill.
local location = require("jobs.location")
local records = require("jobs.records")
local rules = require("rules.rules")

local runs = {}

local ERROR_BYTES = 500

---@param rule Rule
---@param run Run
local function extras_of(rule, run)
  return { run = records.stored_run(run), expires = not run.group_id and rule.expires or nil }
end

local function pack(rule, run, due)
  return records.pack(due, extras_of(rule, run), rule, rule.params)
end

--- The caller adds the job to its location.
---@param tx Transaction
---@param rule Rule
---@param run Run
---@param due integer
function runs.create(tx, rule, run, due)
  return records.create(tx, due, extras_of(rule, run), rule, rule.params, run)
end

--- A window of the rule that is not part of a backfill.
---@param rule Rule
---@return Run
function runs.of_window(rule, from, to)
  return {
    rule_id = rule.id,
    window_start = from,
    window_end = to,
    group_id = false,
    position = false,
    tz = rule.tz,
  }
end

--- Queues a run again, with its rule's current task, queue and params.
---@param tx Transaction
---@param job Job
---@param change Change
function runs.requeue(tx, job, change)
  local run = job.run --[[@as Run]]
  local rule = rules.get(tx, run.rule_id)
  if rule then
    job.history.first_due = records.first_due(job)
    change.record = pack(rule, run, change.due or job.history.due)
    local waits_for_task = change.lane_kind == "unknown" or change.lane_kind == "unfit"
    if rule.task ~= job.task and waits_for_task then change.lane_kind = nil end
  end
  location.move(tx, job, "queued", change)
end

--- Whether its rule has changed since the run was queued.
---@param tx Transaction
---@param job Job
function runs.is_outdated(tx, job)
  local run = job.run --[[@as Run]]
  local rule = rules.get(tx, run.rule_id)
  return rule and not records.are_alike(job.record, pack(rule, run, 0))
end

--- Why a job did not complete, in short.
---@param job Job
---@return string
function runs.cause_of(job)
  if not job.problem then return "its job was " .. job.location end
  local error_type, message = unpack(job.problem)
  local cause = error_type .. ": " .. message
  if #cause <= ERROR_BYTES then return cause end
  -- Drops the last character too, which the cut may have split.
  return (string.gsub(string.sub(cause, 1, ERROR_BYTES), "[^\128-\191][\128-\191]*$", "..."))
end

--- Returns whether the job was in the list.
---@param open_runs OpenRun[]
---@param job_id string
function runs.remove(open_runs, job_id)
  for at, run in ipairs(open_runs) do
    if run.job_id == job_id then
      table.remove(open_runs, at)
      return true
    end
  end
  return false
end

return runs
