--- Live rules. Whoever finds a rule due moves its cursor, in the script that makes the run, so each
--- window fires once.
local coverage = require("rules.coverage")
local gaps = require("rules.gaps")
local location = require("jobs.location")
local manual = require("rules.manual")
local rules = require("rules.rules")
local runs = require("rules.runs")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")

local firing = {}

local RECENT_KEPT = 10
local MOST_OVERLAPPING = 1000 -- live runs, while no worker takes them

---@param tx Transaction
---@param rule Rule
---@param reason? string Nil resumes it.
---@return boolean is_done False if a timetable is missing.
function firing.set_paused(tx, rule, reason)
  if not coverage.record_gaps(tx, rule) then return false end
  local state = rules.state(tx, rule)
  state.paused_at = reason and (state.paused_at or tx.now)
  state.paused, state.is_undeclared = reason, nil
  rules.note_change(tx, rule)
  return true
end

local function fire(tx, rule, from, to)
  local due = to + rule.delay + math.floor(math.random() * rule.jitter)
  local job = runs.create(tx, rule, runs.of_window(rule, from, to), due)
  location.add(tx, job)
  table.insert(rules.state(tx, rule).live_runs, { job_id = job.id, window_end = to })
  coverage.pass(tx, rule, from, to)
  transaction.spend(tx)
end

local function is_busy(tx, rule, state)
  if rule.overlap then return #state.live_runs >= MOST_OVERLAPPING end
  return #state.live_runs > 0 or manual.count_under_way(tx, rule) > 0
end

--- A paused rule does not tell when its next window becomes a gap, so the follower looks then.
local function wait_for_upstream(tx, rule, upstream)
  rules.follow(tx, upstream, rule.id)
  if not rules.state(tx, upstream).paused then return nil end
  local next_end = timetables.next(tx, upstream, tx.now - upstream.delay)
  return next_end and next_end + upstream.delay or timetables.wait(tx, rules.item(rule.id))
end

--- Fires or skips the next window if it is due, and returns as a handler does.
---@param tx Transaction
---@param rule Rule
---@return integer?
local function see_to_next_window(tx, rule)
  local state, item = rules.state(tx, rule), rules.item(rule.id)
  if not coverage.record_gaps(tx, rule) then return timetables.wait(tx, item) end
  local from, to = timetables.around(tx, rule, state.cursor)
  if not to then return timetables.wait(tx, item) end
  state.next_end = to
  if is_busy(tx, rule, state) then return nil end -- until a run ends
  if to + rule.delay > tx.now then return to + rule.delay end

  local bound, upstream = coverage.open_until(tx, rule)
  if not bound then return timetables.wait(tx, item) end
  if bound < to then return wait_for_upstream(tx, rule, upstream) end
  local is_known, reason = coverage.upstream_gap(tx, rule, from, to)
  if not is_known then return timetables.wait(tx, item) end
  if reason then
    coverage.skip(tx, rule, from, to, reason)
  else
    fire(tx, rule, from, to)
  end
  return tx.now
end

--- The handler of a rule that is due, or has changed.
---@type Handler
function firing.tend(tx, id)
  local rule = rules.get(tx, id)
  if not rule then return nil end
  local is_firing = rules.is_live(tx, rule) and not rules.state(tx, rule).paused
  local due_at = is_firing and see_to_next_window(tx, rule) or nil
  if due_at ~= tx.now then manual.give_turn(tx, rule) end
  return due_at
end

--- For a live or manual run.
---@param tx Transaction
---@param job Job
function firing.run_ended(tx, job)
  local run = job.run --[[@as Run]]
  local from, to, is_complete = run.window_start, run.window_end, job.location == "complete"
  if is_complete then gaps.cover(tx, run.rule_id, from, to) end
  local rule = rules.get(tx, run.rule_id)
  if not rule then return end
  local state = rules.state(tx, rule)
  local was_live = runs.remove(state.live_runs, job.id)
  if not (was_live or manual.remove(tx, rule, job.id)) then return end
  rules.note_change(tx, rule)
  if was_live then manual.give_turn(tx, rule) end

  if was_live and not is_complete then
    coverage.add_gap(tx, rule, from, to, job.location == "expired" and "missed" or "failed")
  elseif is_complete and not was_live then
    coverage.note_covered(tx, rule, from, to)
  end
  table.insert(state.recent, 1, { job_id = job.id, window_end = to, status = job.location })
  state.recent[RECENT_KEPT + 1] = nil
end

return firing
