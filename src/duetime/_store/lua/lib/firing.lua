-- Live rules. Whoever finds a rule due moves its cursor, in the script that makes the run, so each
-- window fires once. The functions that look up boundaries run under `timetable.attempt`.
local firing = {}
local rules, timetable, coverage, placing = lib.rules, lib.timetable, lib.coverage, lib.placing
local RECENT_KEPT = 10
local MOST_OUT = 1000 -- runs that overlap, while no worker takes them

local function is_firing(rule)
  return rules.is_live(rule) and not rules.state(rule).paused
end

function firing.set_paused(rule, reason)
  local state = rules.state(rule)
  coverage.record_gaps(rule)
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
  coverage.pass(rule, from, to)
end

function firing.tend(id)
  local rule = rules.get(id)
  if not is_firing(rule) then return lib.agenda.drop("rule\t" .. id) end
  local state = rules.state(rule)
  coverage.record_gaps(rule)
  local to = timetable.next(rule, state.cursor)
  state.next_end = to
  if #state.out >= (rule.overlap and MOST_OUT or 1) then return end -- until a run ends
  if to + rule.delay > now then return lib.agenda.at("rule\t" .. id, to + rule.delay) end

  local bound, holder = coverage.open_until(rule)
  if bound < to then
    if rules.state(holder).paused then -- it will not tell when its next window becomes a gap
      lib.agenda.at("rule\t" .. id, timetable.next(holder, now - holder.delay) + holder.delay)
    end
    rules.state(holder).has_followers = true
    return lib.agenda.wait_for("rule\t" .. holder.id, "rule\t" .. id)
  end
  local from = timetable.floor(rule, to - 1)
  local reason = coverage.upstream_gap(rule, from, to)
  if reason then coverage.skip_to(rule, to, reason) else fire(rule, from, to) end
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
    coverage.add_gap(rule, run[2], run[3], job.status == "expired" and "missed" or "failed")
  elseif job.status == "complete" and not ended[2] then
    coverage.note_covered(rule, run[2], run[3])
  end
  table.insert(state.recent, 1, { job.id, run[3], job.status })
  state.recent[RECENT_KEPT + 1] = nil
  local following = state.out[1] and not state.out[1][2] and lib.jobs.load(state.out[1][1])
  if following and following.history.waits_for == "rule" then placing.remove_blocker(following) end
  rules.wake_followers(rule)
  soon("rule\t" .. rule.id)
end

return firing
