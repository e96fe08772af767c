--- Pauses, resumes or deletes a rule, or runs a window of it.
local agenda = require("runtime.agenda")
local declarations = require("workers.declarations")
local definitions = require("rules.definitions")
local firing = require("rules.firing")
local groups = require("rules.groups")
local location = require("jobs.location")
local manual = require("rules.manual")
local rules = require("rules.rules")
local runs = require("rules.runs")

local MOST_WAITING_RUNS = 100

---@class RuleChange
---@field rule_id string
---@field change "pause"|"resume"|"delete"|"run"
---@field window_start? integer Of the run.
---@field window_end? integer

---@type table<string, fun(tx: Transaction, rule: Rule, request: RuleChange): Answer>
local changes = {}

function changes.run(tx, rule, request)
  local unfinished = #rules.state(tx, rule).live_runs + manual.count(tx, rule)
  if unfinished >= MOST_WAITING_RUNS and not rule.overlap then return { refusal = "crowded" } end
  local run = runs.of_window(rule, request.window_start, request.window_end)
  local job = runs.create(tx, rule, run, tx.now)
  manual.add(tx, rule, job)
  location.add(tx, job)
  return { job_id = job.id }
end

function changes.delete(tx, rule)
  if declarations.declarer(tx, rule.id) then return { refusal = "declared" } end
  local group = next(groups.of_rule(tx, rule.id))
  if group then return { refusal = "backfilling", group_id = group.id } end
  return { must_repeat = not definitions.delete(tx, rule) }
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

--- It refuses with "not_found", "declared", "backfilling" or "crowded".
---@param tx Transaction
---@param request RuleChange
---@return Answer
return function(tx, request)
  local rule = rules.get(tx, request.rule_id)
  if not rule then return { refusal = "not_found" } end
  return changes[request.change](tx, rule, request)
end
