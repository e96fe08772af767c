--- The account of a live rule's windows: which may run, and which become gaps.
--- A function that gives nil or false for "not known" has missed a timetable, and changed nothing.
local gaps = require("rules.gaps")
local rules = require("rules.rules")
local timetables = require("rules.timetables")

local coverage = {}

local COVERED_KEPT = 100

--- The time up to which every window of an upstream rule has succeeded or is a gap.
---@param rule Rule?
---@return number? Nil if it is not known.
local function decided_until(tx, rule)
  if not (rule and rules.is_live(tx, rule)) then return math.huge end
  local state = rules.state(tx, rule)
  if state.paused and not coverage.record_gaps(tx, rule) then return nil end
  local first_open = timetables.next(tx, rule, state.cursor)
  if not first_open then return nil end
  for _, run in ipairs(state.live_runs) do
    first_open = math.min(first_open, run.window_end)
  end
  return first_open - 1
end

---@param tx Transaction
---@param rule Rule
---@return number? bound Windows that end by then may run. Nil if it is not known.
---@return Rule? upstream The rule that sets the bound, if one does.
function coverage.open_until(tx, rule)
  local bound, holder = tx.now - rule.delay, nil
  for _, id in ipairs(rule.after) do
    local upstream = rules.get(tx, id)
    local decided = decided_until(tx, upstream)
    if not decided then return nil end
    if decided < bound then
      bound, holder = decided, upstream
    end
  end
  return bound, holder
end

---@param tx Transaction
---@param rule Rule
---@return boolean is_known
---@return GapReason? reason Why an upstream window that ends within from..to has not succeeded.
function coverage.upstream_gap(tx, rule, from, to)
  for _, id in ipairs(rule.after) do
    local upstream = rules.get(tx, id)
    if not rules.is_live(tx, upstream) then return true, "missed" end
    local first, last = timetables.floor(tx, upstream, from), timetables.floor(tx, upstream, to)
    if not (first and last) then return false end
    local reason = last > from and gaps.reason_within(tx, id, first, last)
    if reason then return true, reason end
  end
  return true
end

---@param tx Transaction
---@param rule Rule
---@param reason GapReason
function coverage.add_gap(tx, rule, from, to, reason)
  gaps.add(tx, rule.id, from, to, reason)
  for _, span in ipairs(rules.state(tx, rule).covered or {}) do
    gaps.cover(tx, rule.id, span.from, span.to)
  end
end

--- The windows that end by this time have had their live run, or will not have one.
---@param tx Transaction
---@param rule Rule
function coverage.settled_until(tx, rule)
  if not rules.is_live(tx, rule) then return tx.now end
  local state = rules.state(tx, rule)
  local _, oldest = next(state.live_runs)
  return oldest and oldest.window_end - 1 or state.cursor
end

--- A run that was not live has succeeded. Its window must not become a gap if its live run is yet
--- to be missed, or to fail.
---@param tx Transaction
---@param rule Rule
function coverage.note_covered(tx, rule, from, to)
  local state = rules.state(tx, rule)
  local spans, settled = {}, coverage.settled_until(tx, rule)
  for _, span in ipairs(state.covered or {}) do
    if from <= span.to and to >= span.from then
      from, to = math.min(span.from, from), math.max(span.to, to)
    elseif span.to > settled and #spans < COVERED_KEPT then
      spans[#spans + 1] = span
    end
  end
  spans[#spans + 1] = { from = from, to = to }
  state.covered = spans
end

--- Moves the cursor past the windows from..to.
---@param tx Transaction
---@param rule Rule
function coverage.pass(tx, rule, from, to)
  local state = rules.state(tx, rule)
  local since = state.accounted_until -- less than `from` if the schedule has changed since
  if since and since < from then coverage.add_gap(tx, rule, since, from, "missed") end
  state.cursor, state.accounted_until = to, to
end

--- The same for windows that do not run.
---@param tx Transaction
---@param rule Rule
---@param reason GapReason
function coverage.skip(tx, rule, from, to, reason)
  if to <= rules.state(tx, rule).cursor then return end
  coverage.pass(tx, rule, from, to)
  coverage.add_gap(tx, rule, from, to, reason)
  rules.tell_followers(tx, rule)
end

--- Skips the windows that have closed by this time. Those from before a pause were missed.
---@return boolean is_known
local function give_up_until(tx, rule, closed_by)
  local state = rules.state(tx, rule)
  local from, to = timetables.floor(tx, rule, state.cursor), timetables.floor(tx, rule, closed_by)
  local pause_from = to
  if state.paused then pause_from = timetables.floor(tx, rule, state.paused_at - rule.delay) end
  if not (from and to and pause_from) then return false end
  coverage.skip(tx, rule, from, pause_from, "missed")
  coverage.skip(tx, rule, math.max(from, pause_from), to, "paused")
  return true
end

--- Until a window closes during the pause, what was due before the pause may still run.
local function record_pause(tx, rule, state)
  local first_paused = timetables.next(tx, rule, state.paused_at - rule.delay)
  if not first_paused then return false end
  return first_paused > tx.now - rule.delay or give_up_until(tx, rule, tx.now - rule.delay)
end

local function skip_to_newest(tx, rule, from, first_end)
  local bound = coverage.open_until(tx, rule)
  if bound and bound <= first_end then return true end
  local newest_end = bound and timetables.floor(tx, rule, bound)
  local newest_start = newest_end and timetables.floor(tx, rule, newest_end - 1)
  if not newest_start then return false end
  coverage.skip(tx, rule, from, newest_start, "missed")
  return true
end

--- Records the windows that will not run live: those of a pause, or all but the newest missed one.
---@param tx Transaction
---@param rule Rule
---@return boolean is_known
function coverage.record_gaps(tx, rule)
  if not rules.is_live(tx, rule) then return true end
  local state = rules.state(tx, rule)
  local from, first_end = timetables.around(tx, rule, state.cursor)
  if not first_end then return false end
  if first_end > tx.now - rule.delay then return true end
  if state.paused then return record_pause(tx, rule, state) end
  return rule.catch_up ~= "latest" or skip_to_newest(tx, rule, from, first_end)
end

--- The rule gets other windows. Those that closed without a run are a gap, and it starts afresh.
---@param tx Transaction
---@param rule Rule
function coverage.close_schedule(tx, rule)
  local state = rules.state(tx, rule)
  if not rules.is_live(tx, rule) then
    state.accounted_until = nil
  elseif not give_up_until(tx, rule, tx.now) and (state.next_end or math.huge) <= tx.now then
    -- Without the timetable, the last that was known of the next window has to do.
    coverage.add_gap(tx, rule, state.cursor, tx.now, state.paused and "paused" or "missed")
  end
  state.cursor, state.next_end = tx.now, nil
end

return coverage
