--- Pauses, resumes or deletes a rule, runs a window of it, or marks a span as done.
local agenda = require("runtime.agenda")
local coverage = require("rules.coverage")
local definitions = require("rules.definitions")
local firing = require("rules.firing")
local groups = require("rules.groups")
local inputs = require("rules.inputs")
local location = require("jobs.location")
local manual = require("rules.manual")
local readers = require("rules.readers")
local manifests = require("workers.manifests")
local rules = require("rules.rules")
local runs = require("rules.runs")

local MOST_WAITING_RUNS = 100

---@class RuleChange
---@field rule_id string
---@field change "pause"|"resume"|"delete"|"check_delete"|"run"|"mark_done"
---@field from? integer Of the run or the span.
---@field to? integer

---@type table<string, fun(tx: Transaction, rule: Rule, request: RuleChange): Answer>
local changes = {}

function changes.run(tx, rule, request)
  local unfinished = #rules.state(tx, rule).live_runs + manual.count(tx, rule)
  if unfinished >= MOST_WAITING_RUNS and not rule.overlap then return { refusal = "crowded" } end
  local needs = inputs.of(tx, rule, request.from, request.to)
  if not needs then return { must_repeat = true, missing_timetables = { tx.missing_timetable } } end
  local lacking, hole = inputs.first_lacking(tx, needs)
  if lacking then return { refusal = "input", rule_id = lacking.rule_id, at = hole } end
  local job = runs.create(tx, rule, runs.of_window(rule, request.from, request.to), tx.now)
  manual.add(tx, rule, job)
  location.add(tx, job)
  return { job_id = job.id }
end

function changes.mark_done(tx, rule, request)
  coverage.cover(tx, rule.id, request.from, request.to)
  readers.recheck(tx, rule.id)
  rules.tend_soon(tx, rule.id)
  return {}
end

function changes.check_delete(tx, rule)
  if manifests.newest(tx, rule.id) then return { refusal = "declared" } end
  local group = next(groups.of_rule(tx, rule.id))
  return group and { refusal = "backfilling", group_id = group.id } or {}
end

function changes.delete(tx, rule, request)
  local answer = changes.check_delete(tx, rule, request)
  return answer.refusal and answer or { must_repeat = not definitions.delete(tx, rule) }
end

function changes.pause(tx, rule)
  if firing.set_paused(tx, rule, "paused by hand") then return {} end
  return { must_repeat = true, missing_timetables = { tx.missing_timetable } }
end

function changes.resume(tx, rule)
  if not firing.set_paused(tx, rule, nil) then
    return { must_repeat = true, missing_timetables = { tx.missing_timetable } }
  end
  local state = rules.state(tx, rule)
  state.ignored_since, state.unowned_at = nil, tx.now
  agenda.soon(tx, definitions.owner_item(rule.id))
  return {}
end

--- It refuses with "not_found", "declared", "backfilling" or "crowded". Or with "input", and
--- the `rule_id` that lacks it `at` some time.
---@param tx Transaction
---@param request RuleChange
---@return Answer
return function(tx, request)
  local rule = rules.get(tx, request.rule_id)
  if not rule then return { refusal = "not_found" } end
  return changes[request.change](tx, rule, request)
end
