--- The first of these rules, as many as fit in a call. It stores nothing, not even a timetable.
local coverage = require("rules.coverage")
local groups = require("rules.groups")
local lateness = require("rules.lateness")
local manual = require("rules.manual")
local missed = require("rules.missed")
local packing = require("runtime.packing")
local progress = require("rules.progress")
local records = require("jobs.records")
local rules = require("rules.rules")
local spans = require("rules.spans")
local tasks = require("jobs.tasks")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")

local call = redis.call

local MOST_MANUAL_RUNS, MANUAL_WINDOWS, ITEMS_PER_STEP = 1000, 50, 10

---@class RulesRequest
---@field rule_ids string[]
---@field timetables table<string, Timetable> Those that the last reply missed.
---@field span? {from: integer, to: integer} With it, the reply has each rule's coverage there.

--- A rule that this one runs after, and that does not exist.
---@param rule Rule
local function absent_upstream(tx, rule)
  transaction.spend(tx, #rule.after / ITEMS_PER_STEP)
  for _, id in ipairs(rule.after) do
    if call("HEXISTS", tx.keys.rules, id) == 0 then return id end
  end
end

--- The gaps that no worker has recorded yet, and how many more gaps they make.
---@param found Span[]
local function unrecorded_gaps(tx, rule, found)
  local gaps, count = {}, 0
  for _, span in ipairs(found) do
    for _, part in ipairs((coverage.unknown_within(tx, rule.id, span.from, span.to))) do
      local before = gaps[#gaps]
      if not (before and before.to == part.from) then
        before = spans.first_within(tx.keys.gaps .. rule.id, part.from - 1, part.from)
      end
      count = count + (before and before.value == span.value and 0 or 1)
      gaps[#gaps + 1] = { from = part.from, to = part.to, value = span.value }
    end
  end
  return gaps, count
end

--- The live runs, and the first manual ones.
---@return OpenRun[]
local function open_runs_of(tx, rule)
  local open_runs = { unpack(rules.state(tx, rule).live_runs) }
  for _, id in ipairs(manual.first(tx, rule, MANUAL_WINDOWS)) do
    local run = assert(records.load(tx, id)).run --[[@as Run]]
    open_runs[#open_runs + 1] =
      { job_id = id, window_start = run.window_start, window_end = run.window_end }
    transaction.spend(tx, 0.5)
  end
  return open_runs
end

--- A packed StoredCoverage (see _store/rules.py).
---@param rule Rule
local function describe_coverage(tx, rule, span)
  local open_runs, backfills = open_runs_of(tx, rule), {}
  local found = {
    open_runs = open_runs,
    running = progress.running_of(tx, open_runs),
  }
  for _, name in ipairs({ "covered", "origins", "gaps", "failures" }) do
    found[name] = spans.some(tx, tx.keys[name] .. rule.id, span.from, span.to)
  end
  for group, backfill in pairs(groups.of_rule(tx, rule.id)) do
    local packed = packing.array({ progress.of_backfill(tx, group, backfill, true) })
    backfills[#backfills + 1] = groups.is_open(group)
        and packing.map({ id = group.id, head = group.head }, { backfills = packed })
      or nil
  end
  return packing.map(found, { groups = packing.array(backfills) })
end

--- A packed StoredRule (see _store/rules.py).
---@param rule Rule
local function describe(tx, rule, span)
  local keys, id = tx.keys, rule.id
  local gap_count, late_at = call("ZCARD", keys.gaps .. id), lateness.late_at(tx, rule)
  local overdue, passed = missed.find(tx, rule)
  local unrecorded, more_gaps = unrecorded_gaps(tx, rule, overdue or {})
  local found = {
    state = rules.state(tx, rule),
    fingerprint = rules.fingerprint(rule),
    passed = passed,
    gap_count = gap_count + more_gaps,
    last_gap = unrecorded[#unrecorded] or gap_count > 0 and spans.last(keys.gaps .. id) or nil,
    unrecorded = unrecorded,
    failure = gap_count > 0 and call("HGET", keys.failing_rules, id) or nil,
    late_at = late_at and late_at <= tx.now and late_at or nil,
    manual_runs = manual.first(tx, rule, MOST_MANUAL_RUNS),
    absent_upstream = absent_upstream(tx, rule),
    catch_up = rules.catch_up(tx, rule),
    has_readers = rules.has_readers(tx, id),
    is_task_known = tasks.get(tx, rule.task) and true,
    hidden = (tasks.get(tx, rule.task) or {}).hidden,
    is_on_late_known = rule.on_late and call("HEXISTS", keys.tasks, rule.on_late.task) == 1,
    is_zone_refused = rule.tz and call("SISMEMBER", keys.refused_zones, rule.tz) == 1,
  }
  transaction.spend(tx, 2 + #found.manual_runs / ITEMS_PER_STEP)
  return packing.map(found, {
    definition = rule.packed,
    coverage = span and describe_coverage(tx, rule, span) or false,
  })
end

--- The reply has `now`, and `rules`, with nil for one that does not exist. If it has
--- `missing_timetables`, the client asks again with those.
---@param tx Transaction
---@param request RulesRequest
return function(tx, request)
  local found, missing = {}, {}
  timetables.lend(tx, request.timetables)
  for at, id in ipairs(request.rule_ids) do
    local rule = rules.get(tx, id)
    found[at] = rule and describe(tx, rule, request.span) or packing.NIL
    if tx.steps_left <= 0 then break end
  end
  for name, timetable in pairs(tx.caches.timetables) do
    missing[#missing + 1] = not timetable and name or nil
  end
  return packing.map(
    { now = tx.now, missing_timetables = missing },
    { rules = packing.array(found) }
  )
end
