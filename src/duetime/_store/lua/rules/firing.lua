--- Live rules. Whoever finds a rule due moves its cursor, in the script that makes the run, so each
--- window fires once.
local coverage = require("rules.coverage")
local cursors = require("rules.cursors")
local gaps = require("rules.gaps")
local groups = require("rules.groups")
local inputs = require("rules.inputs")
local lateness = require("rules.lateness")
local location = require("jobs.location")
local manual = require("rules.manual")
local missed = require("rules.missed")
local rules = require("rules.rules")
local runs = require("rules.runs")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")

local firing = {}

local RECENT_KEPT = 10
local MOST_OVERLAPPING = 1000 -- live runs, while no worker takes them
local NEVER = math.huge

---@param tx Transaction
---@param rule Rule
---@param reason? string Nil resumes it.
---@return boolean is_done False if a timetable is missing.
function firing.set_paused(tx, rule, reason)
  if not (missed.record(tx, rule) or timetables.is_refused(tx)) then return false end
  local state = rules.state(tx, rule)
  state.paused_at = reason and (state.paused_at or tx.now)
  state.paused, state.is_undeclared = reason, nil
  rules.tend_soon(tx, rule.id)
  return true
end

---@param rule Rule
local function fire(tx, rule, from, to, is_belated)
  local due = is_belated and tx.now or to + rule.delay + math.floor(math.random() * rule.jitter)
  local job = runs.create(tx, rule, runs.of_window(rule, from, to), due)
  location.add(tx, job)
  table.insert(
    rules.state(tx, rule).live_runs,
    { job_id = job.id, window_start = from, window_end = to, is_belated = is_belated }
  )
  transaction.spend(tx)
end

local function is_busy(tx, rule, state)
  if rule.overlap then return #state.live_runs >= MOST_OVERLAPPING end
  return #state.live_runs > 0 or manual.count_under_way(tx, rule) > 0
end

--- Whether a live run of the rule has this instant, or is yet to come to it.
---@return boolean? Nil if a timetable is missing.
local function is_coming_live(tx, rule_id, at)
  local rule = rules.get(tx, rule_id)
  if not (rule and rules.is_live(tx, rule)) then return false end
  local state = rules.state(tx, rule)
  for _, run in ipairs(state.live_runs) do
    if run.window_start <= at and at < run.window_end then return true end
  end
  local passed = timetables.floor(tx, rule, state.cursor)
  return passed and at >= passed
end

--- The window lacks input, and runs once that is covered.
local function leave_for_later(tx, rule, from, to, upstream_id)
  gaps.cut(tx, rule.id, from, to)
  coverage.add_gap(tx, rule.id, from, to, gaps.for_input(upstream_id))
  rules.state(tx, rule).has_lacked_input = true
  rules.tell_followers(tx, rule.id)
end

--- For a rule that runs after others, and runs only the newest window that it can.
---@return boolean? Nil if a timetable is missing.
local function is_overtaken(tx, rule, from)
  if #rule.after == 0 or rules.catch_up(tx, rule) ~= "latest" then return false end
  local to = timetables.next(tx, rule, from)
  if not to then return nil end
  if to + rule.delay > tx.now or to > (rule.last or NEVER) then return false end
  local needs = inputs.of(tx, rule, from, to)
  return needs and not inputs.first_lacking(tx, needs)
end

--- Fires the window, passes over it or waits for its input.
---@param rule Rule
---@return number? due_at Nil if a timetable is missing.
local function see_to_due_window(tx, rule, from, to)
  if not coverage.first_hole(tx, rule.id, from, to) then
    missed.pass(tx, rule, to)
    return tx.now
  end
  local needs = inputs.of(tx, rule, from, to)
  if not needs then return nil end
  local awaited, lacking, hole = inputs.first_changing(tx, needs), inputs.first_lacking(tx, needs)
  if lacking and not awaited then
    local is_coming = is_coming_live(tx, lacking.rule_id, hole)
    if is_coming == nil then return nil end
    awaited = is_coming and lacking or nil
  end
  if awaited then
    rules.state(tx, rule).waits_for = awaited.rule_id
    rules.follow(tx, awaited.rule_id, rules.item(rule.id))
    return NEVER
  end

  local is_skipped = not lacking and is_overtaken(tx, rule, to)
  if is_skipped == nil then return nil end
  if lacking then
    leave_for_later(tx, rule, from, to, lacking.rule_id)
  elseif is_skipped then
    coverage.add_gap(tx, rule.id, from, to, "missed")
    rules.tell_followers(tx, rule.id)
  else
    fire(tx, rule, from, to)
  end
  missed.pass(tx, rule, to)
  return tx.now
end

local function is_being_backfilled(tx, rule, from, to)
  for group, backfill in pairs(groups.of_rule(tx, rule.id)) do
    if cursors.is_undecided(group, backfill, from, to) then return true end
  end
  return false
end

--- Looks again at one window that lacked input.
---@param state RuleState
---@return number? due_at Nil if a timetable is missing.
local function recheck_one(tx, rule, state)
  local span = state.recheck --[[@as Span]]
  local gap = span.from < span.to and gaps.first_within(tx, rule.id, span.from, span.to)
  if not gap then
    state.recheck = nil
  elseif not gaps.is_for_input(gap) then
    span.from = gap.to
  else
    local from, to = timetables.around(tx, rule, math.max(gap.from, span.from))
    local needs = to and inputs.of(tx, rule, from, to)
    if not (to and needs) then return nil end
    -- Whoever is yet to supply the input, or to tell of it, has this window looked at again.
    local changing, lacking = inputs.first_changing(tx, needs), inputs.first_lacking(tx, needs)
    if changing then
      rules.follow(tx, changing.rule_id, rules.item(rule.id))
      return NEVER
    elseif lacking and gap.value ~= gaps.for_input(lacking.rule_id) then
      leave_for_later(tx, rule, from, to, lacking.rule_id)
    elseif not (lacking or to > state.cursor or is_being_backfilled(tx, rule, from, to)) then
      gaps.cut(tx, rule.id, from, to)
      fire(tx, rule, from, to, true)
    end
    span.from = to
  end
  return tx.now
end

--- Records what the rule has missed, and makes its next run if it may.
---@param rule Rule
---@return number? due_at Nil if a timetable is missing.
local function see_to_windows(tx, rule)
  if not missed.is_responsible(tx, rule) then return NEVER end
  local state = rules.state(tx, rule)
  if not missed.record(tx, rule) then return nil end
  local from, to = timetables.around(tx, rule, state.cursor)
  if not (from and to) then return nil end
  state.next_end = to
  local due_at = from < (rule.last or NEVER) and to + rule.delay or NEVER
  local is_held = state.paused or not rules.is_live(tx, rule) or is_busy(tx, rule, state)
  if is_held and due_at <= tx.now then
    -- When another window closes, there may be a gap to record.
    if tx.now - rule.delay >= (rule.last or NEVER) then return NEVER end
    local following = timetables.next(tx, rule, tx.now - rule.delay)
    return following and following + rule.delay
  end
  if is_held then return due_at end

  local next_at = due_at > tx.now and due_at or see_to_due_window(tx, rule, from, to)
  if not (next_at and next_at > tx.now and state.recheck) then return next_at end
  local recheck_at = recheck_one(tx, rule, state)
  return recheck_at and math.min(recheck_at, next_at)
end

--- The handler of a rule that is due, or has changed.
---@type Handler
function firing.tend(tx, id)
  local rule = rules.get(tx, id)
  if not rule then return nil end
  local function or_wait(known) return known or timetables.wait(tx, rules.item(id)) or NEVER end
  local deadline = or_wait(lateness.check_deadlines(tx, rule))
  local due_at = math.min(deadline, or_wait(see_to_windows(tx, rule)))
  if due_at > tx.now then
    manual.give_turn(tx, rule)
    or_wait(lateness.index(tx, rule))
  end
  return due_at < NEVER and due_at or nil
end

--- For a live or manual run.
---@param tx Transaction
---@param job Job
function firing.run_ended(tx, job)
  local run = job.run --[[@as Run]]
  local rule = rules.get(tx, run.rule_id)
  local state = rule and rules.state(tx, rule)
  local was_live = state ~= nil and runs.remove(state.live_runs, job.id)
  coverage.record(tx, job, was_live)
  if not (rule and state and (was_live or manual.remove(tx, rule, job.id))) then return end
  rules.tend_soon(tx, rule.id)
  if was_live then manual.give_turn(tx, rule) end
  if job.location == "complete" and not was_live then
    coverage.set_origin(tx, rule.id, run.window_start, run.window_end, nil)
  end
  if was_live and job.history.lacks then
    leave_for_later(tx, rule, run.window_start, run.window_end, job.history.lacks)
    inputs.recheck(tx, rule, run.window_start, run.window_end)
  end
  local ended = { job_id = job.id, window_end = run.window_end, status = job.location }
  table.insert(state.recent, 1, ended)
  state.recent[RECENT_KEPT + 1] = nil
end

return firing
