-- The account of a live rule's windows: which may run, and which become gaps. The functions that
-- look up boundaries run under `timetable.attempt`.
local coverage = {}
local rules, timetable = lib.rules, lib.timetable
local COVERED_KEPT = 100

-- The time up to which every window of an upstream rule has succeeded or is a gap.
local function decided_until(rule)
  if not rules.is_live(rule) then return math.huge end
  local state = rules.state(rule)
  if state.paused then coverage.record_gaps(rule) end
  local first_open = timetable.next(rule, state.cursor)
  for _, run in ipairs(state.out) do
    first_open = math.min(first_open, run[2] or math.huge)
  end
  return first_open - 1
end

-- Windows that end by this time may run. Also returns the upstream rule that sets it, if one does.
function coverage.open_until(rule)
  local bound, holder = now - rule.delay, nil
  for _, id in ipairs(rule.after) do
    local decided = decided_until(rules.get(id))
    if decided < bound then bound, holder = decided, rules.get(id) end
  end
  return bound, holder
end

-- Why an upstream window that ends within this one has not succeeded, if one has not.
function coverage.upstream_gap(rule, from, to)
  for _, id in ipairs(rule.after) do
    local upstream = rules.get(id)
    if not rules.is_live(upstream) then return "missed" end
    local first, last = timetable.floor(upstream, from), timetable.floor(upstream, to)
    local reason = last > from and lib.gaps.reason_within(id, first, last)
    if reason then return reason end
  end
end

function coverage.add_gap(rule, from, to, reason)
  lib.gaps.add(rule.id, from, to, reason)
  for _, span in ipairs(rules.state(rule).covered or {}) do
    lib.gaps.cover(rule.id, span[1], span[2])
  end
end

-- A run that was not live has succeeded. Its window must not become a gap if its live run is yet
-- to be missed, or to fail.
function coverage.note_covered(rule, from, to)
  local state = rules.state(rule)
  local spans, settled = {}, coverage.settled_until(rule)
  for _, span in ipairs(state.covered or {}) do
    if from <= span[2] and to >= span[1] then
      from, to = math.min(span[1], from), math.max(span[2], to)
    elseif span[2] > settled and #spans < COVERED_KEPT then
      spans[#spans + 1] = span
    end
  end
  spans[#spans + 1] = { from, to }
  state.covered = spans
end

-- The windows that end by this time have had their live run, or will not have one.
function coverage.settled_until(rule)
  if not rules.is_live(rule) then return now end
  for _, run in ipairs(rules.state(rule).out) do
    if run[2] then return run[2] - 1 end
  end
  return rules.state(rule).cursor
end

-- Moves the cursor past the windows from..to.
function coverage.pass(rule, from, to)
  local state = rules.state(rule)
  local since = state.accounted_until -- less than `from` if the schedule has changed since
  if since and since < from then coverage.add_gap(rule, since, from, "missed") end
  state.cursor, state.accounted_until = to, to
end

function coverage.skip_to(rule, to, reason)
  local state = rules.state(rule)
  if to <= state.cursor then return end
  local from = timetable.floor(rule, state.cursor)
  coverage.pass(rule, from, to)
  coverage.add_gap(rule, from, to, reason)
  rules.wake_followers(rule)
end

local function give_up_to(rule, to)
  local paused_at = rules.state(rule).paused_at
  coverage.skip_to(rule, paused_at and timetable.floor(rule, paused_at - rule.delay) or to, "missed")
  coverage.skip_to(rule, to, "paused")
end

-- Records the windows that will not run live: those of a pause, or all but the newest missed one.
function coverage.record_gaps(rule)
  local state = rules.state(rule)
  if not rules.is_live(rule) or timetable.next(rule, state.cursor) > now - rule.delay then return end
  if state.paused then
    local closed = timetable.floor(rule, now - rule.delay)
    -- Until a window closes during the pause, what was due before it may still run.
    if closed > timetable.floor(rule, state.paused_at - rule.delay) then give_up_to(rule, closed) end
  elseif rule.catch_up == "latest" then
    local newest = timetable.floor(rule, (coverage.open_until(rule)))
    if newest > timetable.next(rule, state.cursor) then
      coverage.skip_to(rule, timetable.floor(rule, newest - 1), "missed")
    end
  end
end

-- The rule gets other windows. Those that closed without a run are a gap, and it starts afresh.
function coverage.close_schedule(rule)
  local state = rules.state(rule)
  local reason = state.paused and "paused" or "missed"
  if not rules.is_live(rule) then
    state.accounted_until = nil
  elseif timetable.attempt(nil, function() give_up_to(rule, timetable.floor(rule, now)) end) then
    -- Without the cron page, the last that was known of the next window has to do.
    if (state.next_end or now + 1) <= now then coverage.add_gap(rule, state.cursor, now, reason) end
  end
  state.cursor, state.next_end = now, nil
end

return coverage
