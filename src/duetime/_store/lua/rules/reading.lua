--- The last check of a run's input, when a worker is about to start it. Its rule, or what that rule
--- reads, may have changed since the run was made.
local agenda = require("runtime.agenda")
local groups = require("rules.groups")
local inputs = require("rules.inputs")
local location = require("jobs.location")
local problems = require("jobs.problems")
local records = require("jobs.records")
local rules = require("rules.rules")
local timetables = require("rules.timetables")

local call = redis.call
local reading = {}

local function item_of(job) return agenda.item("input", job.id) end

--- Returns what is to become of the job. The caller queues it again if it "waits". If it "lacks"
--- its input the caller cancels it, and its rule or group makes the run again in due course.
---@param tx Transaction
---@param job Job
---@return "starts"|"waits"|"lacks"
function reading.begin(tx, job)
  local run = job.run --[[@as Run]]
  local rule = rules.get(tx, run.rule_id)
  if not rule or #rule.after == 0 then return "starts" end
  local needs = inputs.of(tx, rule, run.window_start, run.window_end) or job.history.needs
  local changing = needs and inputs.first_changing(tx, needs)
  if changing then rules.follow(tx, changing.rule_id, item_of(job)) end
  if not needs then timetables.wait(tx, item_of(job)) end
  if changing or not needs then
    location.add_blocker(job, "input")
    return "waits"
  end

  local group = run.group_id and groups.load(tx, run.group_id)
  local lacking = not (group and group.head.ignores_upstream) and inputs.first_lacking(tx, needs)
  if lacking then
    job.history.lacks = lacking.rule_id
    local message = "rule '" .. lacking.rule_id .. "' does not cover what this run needs"
    problems.add(tx, job, { "MissingInput", message, "" })
    return "lacks"
  end
  call("ZADD", tx.keys.reading .. rule.id, run.window_end, job.id)
  return "starts"
end

--- The handler of a job that waits. It keeps its needs, since a timetable may be gone again by the
--- time that a worker comes to it.
---@type Handler
function reading.resume(tx, id)
  local job = records.load(tx, id)
  if not (job and job.location == "blocked" and job.history.waits_for == "input") then return end
  local run = job.run --[[@as Run]]
  local rule = rules.get(tx, run.rule_id)
  job.history.needs = rule and inputs.of(tx, rule, run.window_start, run.window_end)
  if rule and not job.history.needs then return timetables.wait(tx, item_of(job)) end
  job.history.blockers, job.history.waits_for = nil, nil
  location.move(tx, job, "queued", { lane_kind = "returned" })
end

return reading
