-- Live rules. Whoever finds a rule due moves its cursor, in the script that makes the run, so each
-- window fires once. The functions that look up boundaries run under `timetable.attempt`.
local firing = {}
local rules, timetable, placing = lib.rules, lib.timetable, lib.placing
local RECENT_KEPT = 10
local MOST_OUT = 1000 -- runs that overlap, while no worker takes them

local function is_firing(rule)
  return rules.is_live(rule) and not rules.state(rule).paused
end

-- The time up to which every window of an upstream rule has succeeded or is a gap.
local function decided_until(rule)
  if not rule then return math.huge end
  local state = rules.state(rule)
  local first_open = is_firing(rule) and timetable.next(rule, state.cursor) or math.huge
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
    if last > from and last > rules.state(upstream).cursor then return "paused" end
  end
end

local function skip_to(rule, to, reason)
  local state = rules.state(rule)
  if to <= state.cursor then return end
  lib.gaps.add(rule.id, timetable.floor(rule, state.cursor), to, reason)
  state.cursor = to
  rules.wake_followers(rule)
end

-- Records the windows that will not run live: those of a pause, or all but the newest missed one.
function firing.record_gaps(rule)
  local state = rules.state(rule)
  if not rules.is_live(rule) or timetable.next(rule, state.cursor) > now - rule.delay then return end
  if state.paused then
    skip_to(rule, timetable.floor(rule, now - rule.delay), "paused")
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
  local is_unknown = rules.is_live(rule) and timetable.attempt(nil, function()
    skip_to(rule, timetable.floor(rule, now), reason)
  end)
  -- Without the cron page, the last that was known of the next window has to do.
  if is_unknown and (state.next_end or now + 1) <= now then lib.gaps.add(rule.id, state.cursor, now, reason) end
  state.cursor, state.next_end = now, nil
end

function firing.set_paused(rule, reason)
  firing.record_gaps(rule)
  rules.state(rule).paused, rules.state(rule).is_undeclared = reason, nil
  rules.wake_followers(rule)
  soon("rule\t" .. rule.id)
end

local function fire(rule, from, to)
  local state = rules.state(rule)
  local due = to + rule.delay + (rule.jitter > 0 and math.floor(math.random() * rule.jitter) or 0)
  local job = lib.runs.create(rule, from, to, due)
  placing.place(job)
  state.out[#state.out + 1], state.cursor = { job.id, to }, to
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
    lib.gaps.add(rule.id, run[2], run[3], job.status == "expired" and "missed" or "failed")
  end
  table.insert(state.recent, 1, { job.id, run[3], job.status })
  state.recent[RECENT_KEPT + 1] = nil
  local following = state.out[1] and not state.out[1][2] and lib.jobs.load(state.out[1][1])
  if following and following.history.waits_for == "rule" then placing.remove_blocker(following) end
  rules.wake_followers(rule)
  soon("rule\t" .. rule.id)
end

return firing
