--- The windows that a rule is responsible for and will not run live. They become gaps.
--- A function that gives nil or false for "not known" has missed a timetable, and changed nothing.
local coverage = require("rules.coverage")
local rules = require("rules.rules")
local timetables = require("rules.timetables")

local missed = {}

--- Whether the rule's windows become gaps if they do not run.
---@param tx Transaction
---@param rule Rule
function missed.is_responsible(tx, rule) return rule.first ~= nil or rules.is_live(tx, rule) end

--- Whether it passes over a due window when a newer one is due. One that runs after others does so
--- only when the newer one has its input, which rules.firing sees to.
---@param rule Rule
local function skips_by_the_clock(tx, rule)
  return #rule.after == 0 and rules.catch_up(tx, rule) == "latest"
end

--- The windows from..to have closed. Those that end by `missed_until` were missed, and the rest of
--- those that end by `paused_until` closed in a pause.
---@param rule Rule
---@return integer? missed_until
---@return integer? paused_until
local function sort_closed(tx, rule, first_end, to, gives_up)
  local state = rules.state(tx, rule)
  if state.paused then
    local pause_from = timetables.floor(tx, rule, state.paused_at - rule.delay)
    -- Until a window closes during the pause, what was due before the pause may still run.
    if pause_from and pause_from >= to and not gives_up then return -math.huge end
    return pause_from and math.min(pause_from, to), to
  end
  if gives_up or not rules.is_live(tx, rule) then return to end
  if first_end == to or not skips_by_the_clock(tx, rule) then return -math.huge end
  return timetables.floor(tx, rule, to - 1)
end

--- Changes nothing, so a reader can see these gaps while no worker runs to record them.
---@param tx Transaction
---@param rule Rule
---@param gives_up? boolean No window that has closed will run, whatever its delay.
---@return Span[]? spans With reasons for values. Some parts may be covered, or gaps already.
---@return integer? passed Where the cursor is to go, if it is to move.
function missed.find(tx, rule, gives_up)
  if not missed.is_responsible(tx, rule) then return {} end
  local state, found, passed = rules.state(tx, rule), {}, nil
  local from, first_end = timetables.around(tx, rule, state.cursor)
  if not (from and first_end) then return nil end
  local function add(since, until_, reason)
    since, until_ = math.max(since, rule.first or since), math.min(until_, rule.last or until_)
    if since < until_ then found[#found + 1] = { from = since, to = until_, value = reason } end
  end

  if state.unchecked_from then
    local _, oldest = next(state.live_runs)
    add(state.unchecked_from, oldest and oldest.window_start or from, "missed")
  end
  add(state.accounted_until or from, from, "missed") -- after a change of schedule
  local closed_by = math.min(tx.now - (gives_up and 0 or rule.delay), rule.last or math.huge)
  if first_end > closed_by then return found end

  local to = timetables.floor(tx, rule, closed_by)
  if not to then return nil end
  local missed_until, paused_until = sort_closed(tx, rule, first_end, to, gives_up)
  if not missed_until then return nil end
  add(from, missed_until, "missed")
  if paused_until then add(math.max(from, missed_until), paused_until, "paused") end
  passed = paused_until or missed_until
  return found, passed > from and passed or nil
end

--- Moves the cursor past the windows that end by this time.
---@param tx Transaction
---@param rule Rule
function missed.pass(tx, rule, to)
  local state = rules.state(tx, rule)
  state.cursor, state.accounted_until, state.waits_for = to, to, nil
end

--- Records what `find` finds.
---@param tx Transaction
---@param rule Rule
---@param gives_up? boolean
---@return boolean is_known
function missed.record(tx, rule, gives_up)
  local found, passed = missed.find(tx, rule, gives_up)
  if not found then return false end
  local state = rules.state(tx, rule)
  state.unchecked_from = nil
  for _, span in ipairs(found) do
    coverage.add_gap(tx, rule.id, span.from, span.to, span.value)
    state.accounted_until = state.accounted_until and math.max(state.accounted_until, span.to)
  end
  if passed then missed.pass(tx, rule, passed) end
  if #found > 0 then rules.tell_followers(tx, rule.id) end
  return true
end

--- The rule is about to get other windows. Those that closed without a run are a gap.
---@param tx Transaction
---@param rule Rule
function missed.close_schedule(tx, rule)
  local state = rules.state(tx, rule)
  if not missed.is_responsible(tx, rule) then
    state.accounted_until = nil
  elseif not missed.record(tx, rule, true) and (state.next_end or math.huge) <= tx.now then
    -- Without the timetable, the last that was known of the next window has to do.
    coverage.add_gap(tx, rule.id, state.cursor, tx.now, state.paused and "paused" or "missed")
  end
  state.next_end, state.waits_for, state.deadline_checked = nil, nil, nil
end

return missed
