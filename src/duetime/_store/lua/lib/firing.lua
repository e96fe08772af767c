-- Live rules. Whoever finds a rule due moves its cursor, in the script that makes the run, so each
-- window fires once. The functions that look up boundaries run under `timetable.attempt`.
local firing = {}
local rules, timetable, placing = lib.rules, lib.timetable, lib.placing
local RECENT_KEPT, COVERED_KEPT = 10, 10
local MOST_OUT = 1000 -- runs that overlap, while no worker takes them

local function is_firing(rule)
  return rules.is_live(rule) and not rules.state(rule).paused
end

-- The time up to which every window of an upstream rule has succeeded or is a gap.
local function decided_until(rule)
  if not rules.is_live(rule) then return math.huge end
  local state = rules.state(rule)
  if state.paused then firing.record_gaps(rule) end
  local first_open = timetable.next(rule, state.cursor)
  for _, run in ipairs(state.out) do
    first_open = math.min(first_open, run[2] or math.huge)
  end
  return first_open - 1
end

-- Windows that end by this time may run. Also returns the upstream rule that sets it, if one does.
local function open_until(rule)
  local bound, holder = now - rule.delay, nil
  for _, id in ipairs(rule.after) do
    local decided = decided_until(rules.get(id))
    if decided < bound then bound, holder = decided, rules.get(id) end
  end
  return bound, holder
end

-- Why an upstream window that ends within this one has not succeeded, if one has not.
local function upstream_gap(rule, from, to)
  for _, id in ipairs(rule.after) do
    local upstream = rules.get(id)
    if not rules.is_live(upstream) then return "missed" end
    local first, last = timetable.floor(upstream, from), timetable.floor(upstream, to)
    local reason = last > from and lib.gaps.reason_within(id, first, last)
    if reason then return reason end
  end
end

local function add_gap(rule, from, to, reason)
  lib.gaps.add(rule.id, from, to, reason)
  for _, span in ipairs(rules.state(rule).covered or {}) do
    lib.gaps.cover(rule.id, span[1], span[2])
  end
end

-- A run that was not live has succeeded. Its window must not become a gap if its live run is yet
-- to be missed, or to fail.
function firing.note_covered(rule, from, to)
  local state = rules.state(rule)
  local spans = state.covered or {}
  local last = spans[#spans]
  if last and from <= last[2] and to >= last[1] then
    last[1], last[2] = math.min(last[1], from), math.max(last[2], to)
  else
    if #spans == COVERED_KEPT then table.remove(spans, 1) end
    spans[#spans + 1] = { from, to }
  end
  state.covered = spans
end

-- The windows that end by this time have had their live run, or will not have one.
function firing.settled_until(rule)
  if not rules.is_live(rule) then return now end
  local first_out = rules.state(rule).out[1]
  return first_out and first_out[2] and first_out[2] - 1 or rules.state(rule).cursor
end

-- Moves the cursor past the windows from..to.
local function pass(rule, from, to)
  local state = rules.state(rule)
  local since = state.accounted_until -- less than `from` if the schedule has changed since
  if since and since < from then add_gap(rule, since, from, "missed") end
  state.cursor, state.accounted_until = to, to
end

local function skip_to(rule, to, reason)
  local state = rules.state(rule)
  if to <= state.cursor then return end
  local from = timetable.floor(rule, state.cursor)
  pass(rule, from, to)
  add_gap(rule, from, to, reason)
  rules.wake_followers(rule)
end

-- Records the windows that will not run live: those of a pause, or all but the newest missed one.
function firing.record_gaps(rule)
  local state = rules.state(rule)
  if not rules.is_live(rule) or timetable.next(rule, state.cursor) > now - rule.delay then return end
  if state.paused then
    local closed, closed_before = timetable.floor(rule, now - rule.delay), timetable.floor(rule, state.paused_at - rule.delay)
    if closed == closed_before then return end -- what was due before the pause may still run
    skip_to(rule, closed_before, "missed")
    skip_to(rule, closed, "paused")
  elseif rule.catch_up == "latest" then
    local newest = timetable.floor(rule, (open_until(rule)))
    if newest > timetable.next(rule, state.cursor) then
      skip_to(rule, timetable.floor(rule, newest - 1), "missed")
    end
  end
end

-- The rule gets other windows. Those that closed without a run are a gap, and it starts afresh.
function firing.close_schedule(rule)
  local state = rules.state(rule)
  local reason = state.paused and "paused" or "missed"
  if not rules.is_live(rule) then
    state.accounted_until = nil
  elseif timetable.attempt(nil, function() skip_to(rule, timetable.floor(rule, now), reason) end) then
    -- Without the cron page, the last that was known of the next window has to do.
    if (state.next_end or now + 1) <= now then add_gap(rule, state.cursor, now, reason) end
  end
  state.cursor, state.next_end = now, nil
end

function firing.set_paused(rule, reason)
  local state = rules.state(rule)
  firing.record_gaps(rule)
  state.paused_at = reason and (state.paused_at or now)
  state.paused, state.is_undeclared = reason, nil
  rules.wake_followers(rule)
  soon("rule\t" .. rule.id)
end

local function fire(rule, from, to)
  local due = to + rule.delay + (rule.jitter > 0 and math.floor(math.random() * rule.jitter) or 0)
  local job, out = lib.runs.create(rule, from, to, due), rules.state(rule).out
  placing.place(job)
  out[#out + 1] = { job.id, to }
  pass(rule, from, to)
end

function firing.tend(id)
  local rule = rules.get(id)
  if not is_firing(rule) then return lib.agenda.drop("rule\t" .. id) end
  local state = rules.state(rule)
  firing.record_gaps(rule)
  local to = timetable.next(rule, state.cursor)
  state.next_end = to
  if #state.out >= (rule.overlap and MOST_OUT or 1) then return end -- until a run ends
  if to + rule.delay > now then return lib.agenda.at("rule\t" .. id, to + rule.delay) end

  local bound, holder = open_until(rule)
  if bound < to then
    if rules.state(holder).paused then -- it will not tell when its next window becomes a gap
      lib.agenda.at("rule\t" .. id, timetable.next(holder, now - holder.delay) + holder.delay)
    end
    rules.state(holder).has_followers = true
    return lib.agenda.wait_for("rule\t" .. holder.id, "rule\t" .. id)
  end
  local from = timetable.floor(rule, to - 1)
  local reason = upstream_gap(rule, from, to)
  if reason then skip_to(rule, to, reason) else fire(rule, from, to) end
  soon("rule\t" .. id)
end

-- A run made by hand. Unless runs may overlap, it takes its turn. The caller saves and places it.
function firing.add_extra_run(job)
  local rule = rules.get(job.extras.run[1])
  if not rule then return end
  local out = rules.state(rule).out
  if #out > 0 and not rule.overlap then placing.add_blocker(job, "rule") end
  out[#out + 1] = { job.id, false }
end

function firing.run_ended(job)
  local run = job.extras.run
  local rule = rules.get(run[1])
  local state = rule and rules.state(rule)
  local ended = rule and lib.runs.remove(state.out, job.id)
  if not ended then return end

  if ended[2] and job.status ~= "complete" then
    add_gap(rule, run[2], run[3], job.status == "expired" and "missed" or "failed")
  elseif job.status == "complete" and not ended[2] then
    firing.note_covered(rule, run[2], run[3])
  end
  table.insert(state.recent, 1, { job.id, run[3], job.status })
  state.recent[RECENT_KEPT + 1] = nil
  local following = state.out[1] and not state.out[1][2] and lib.jobs.load(state.out[1][1])
  if following and following.history.waits_for == "rule" then placing.remove_blocker(following) end
  rules.wake_followers(rule)
  soon("rule\t" .. rule.id)
end

return firing
