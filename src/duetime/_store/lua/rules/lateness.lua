--- When a live rule is late, and the call of its `on_late`.
--- A function that gives nil has missed a timetable, and changed nothing.
local coverage = require("rules.coverage")
local gaps = require("rules.gaps")
local location = require("jobs.location")
local packing = require("runtime.packing")
local records = require("jobs.records")
local rules = require("rules.rules")
local runs = require("rules.runs")
local timetables = require("rules.timetables")

local call = redis.call
local lateness = {}

local NEVER = math.huge

--- The end of the oldest open live run.
---@param state RuleState
---@param counts_belated any Without a deadline, such a run is given until the next window's time.
local function oldest_open(state, counts_belated)
  local oldest = NEVER
  for _, run in ipairs(state.live_runs) do
    if counts_belated or not run.is_belated then oldest = math.min(oldest, run.window_end) end
  end
  return oldest
end

--- When the rule is late unless a run succeeds first. It is infinite if nothing is to run.
---@param tx Transaction
---@param rule Rule
---@return number?
function lateness.late_at(tx, rule)
  if not rules.is_live(tx, rule) then return NEVER end
  local state = rules.state(tx, rule)
  local passed, next_end = timetables.around(tx, rule, state.cursor)
  if not (passed and next_end) then return nil end
  local has_next = not state.paused and passed < (rule.last or NEVER)
  local oldest = math.min(oldest_open(state, rule.deadline), has_next and next_end or NEVER)
  local may_have_gap = state.accounted_until == passed and (rule.deadline or state.has_lacked_input)
  local gap = may_have_gap and gaps.first_within(tx, rule.id, passed - 1, passed)
  if rule.deadline then
    if gap then oldest = math.min(oldest, state.late_window and state.late_window.to or passed) end
    return oldest + rule.deadline
  end
  if gap and gaps.is_for_input(gap) then
    local newest = timetables.floor(tx, rule, passed - 1)
    if not newest then return nil end
    -- The window before still lacked its input when this one came due.
    if gap.from < newest then return passed + rule.delay end
  end
  if oldest == NEVER then return NEVER end
  local following = timetables.next(tx, rule, oldest)
  return following and following + rule.delay + rule.jitter
end

--- Lists the rule by that time, so that late rules can be counted while no worker runs.
---@param tx Transaction
---@param rule Rule
---@return true?
function lateness.index(tx, rule)
  local state, late_at = rules.state(tx, rule), lateness.late_at(tx, rule)
  if not late_at then return nil end
  if late_at == (state.late_at or NEVER) then return true end
  state.late_at = late_at < NEVER and late_at or nil
  if state.late_at then
    call("ZADD", tx.keys.late_rules, late_at, rule.id)
  else
    call("ZREM", tx.keys.late_rules, rule.id)
  end
  return true
end

---@param rule Rule
local function enqueue_on_late(tx, rule, from, to)
  local extras = { late_run = records.stored_run(runs.of_window(rule, from, to)) }
  location.add(tx, records.create(tx, tx.now, extras, rule.on_late, packing.array({ packing.NIL })))
end

--- Looks at the windows whose deadline has passed. An outage lasts for as long as each late window
--- is still not done when the next one is found late.
---@param tx Transaction
---@param rule Rule
---@return number? due_at The next deadline, which may be infinite.
function lateness.check_deadlines(tx, rule)
  if not (rule.deadline and rules.is_live(tx, rule)) then return NEVER end
  local state = rules.state(tx, rule)
  state.deadline_checked = state.deadline_checked
    or math.min(state.cursor, oldest_open(state, false) - 1)
  local from, first_end = timetables.around(tx, rule, state.deadline_checked)
  if not (from and first_end) then return nil end
  if from >= (rule.last or NEVER) then return NEVER end
  if first_end + rule.deadline > tx.now then return first_end + rule.deadline end

  local to = timetables.floor(tx, rule, math.min(tx.now - rule.deadline, rule.last or NEVER))
  local newest = to and timetables.floor(tx, rule, to - 1)
  local hole = newest and coverage.first_hole(tx, rule.id, from, to)
  local late_from, late_to = timetables.around(tx, rule, hole or from)
  if not (to and newest and late_from) then return nil end
  local before = state.late_window
  local is_same_outage = before and coverage.first_hole(tx, rule.id, before.from, before.to)
  if hole and rule.on_late and not is_same_outage then
    enqueue_on_late(tx, rule, late_from, late_to)
  end
  local is_still_late = coverage.first_hole(tx, rule.id, newest, to)
  state.deadline_checked = to
  state.late_window = is_still_late and { from = newest, to = to } or nil
  return tx.now
end

return lateness
