--- Format 1 kept only a rule's gaps. Its coverage is its live span less those, and what the groups
--- that are still kept have completed.
--- Each function returns false if it is to be called again, and passes over what it has done.
local collections = require("runtime.collections")
local coverage = require("rules.coverage")
local entries = require("rules.entries")
local gaps = require("rules.gaps")
local groups = require("rules.groups")
local rules = require("rules.rules")
local spans = require("rules.spans")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")

local call = redis.call
local coverage_1 = {}

local GAPS_BATCH, RECENT_KEPT = 25, 10

--- Where the rule's gaps wait to be converted.
local function old_gaps(tx, id) return string.sub(tx.keys.gaps, 1, -2) .. "-1:" .. id end

--- The windows of the rule's recent runs that are complete. Nil if a timetable is missing.
---@return Span[]?
local function recently_complete(tx, rule, state)
  local found = {}
  for _, run in ipairs(state.recent) do
    local from, to = timetables.around(tx, rule, run.window_end - 1)
    if not to then return nil end
    local is_of_this_schedule = to == run.window_end
    found[#found + 1] = run.status == "complete"
        and is_of_this_schedule
        and { from = from, to = to }
      or nil
  end
  return found
end

--- Format 1 does not say since when a rule has been live. So that is taken to be since it was
--- made, unless its recent runs are all that it has had.
---@return Span[]? Nil if a timetable is missing.
local function live_spans(tx, rule, state)
  if #state.recent < RECENT_KEPT then return recently_complete(tx, rule, state) end
  local from, to = timetables.floor(tx, rule, state.created_at), state.accounted_until
  return from and { to and from < to and { from = from, to = to } or nil }
end

---@param rule Rule
local function cover_live_span(tx, rule, state)
  local key, found = tx.keys.covered .. rule.id, live_spans(tx, rule, state)
  if not (found or timetables.is_refused(tx)) then return false end
  tx.missing_timetable = nil
  for _, span in ipairs(found or {}) do
    spans.put(key, span.from, span.to, true)
  end
  for _, run in ipairs(state.live_runs) do
    spans.put(key, run.window_start, run.window_end, nil)
  end
  for _, span in ipairs(state.covered or {}) do
    spans.put(key, span.from, span.to, true)
  end
  if call("EXISTS", tx.keys.gaps .. rule.id) == 1 then
    call("RENAME", tx.keys.gaps .. rule.id, old_gaps(tx, rule.id))
  end
  transaction.spend(tx, 1 + (#state.live_runs + #state.recent) / 4)
  return true
end

---@param tx Transaction
---@param id string
function coverage_1.of_rule(tx, id)
  local rule = assert(rules.get(tx, id))
  local state = rules.state(tx, rule) --[[@as table]]
  if state.conversion == "live span" then
    if not cover_live_span(tx, rule, state) then return false end
    state.conversion, state.covered, state.has_followers = "gaps", nil, nil
    rules.list(tx, rule)
    rules.tend_soon(tx, id)
  end
  while state.conversion do
    local members = collections.pop_scored_up_to(old_gaps(tx, id), "+inf", GAPS_BATCH)
    for _, member in ipairs(members) do
      local from, to, reason = cmsgpack.unpack(member)
      spans.put(tx.keys.covered .. id, from, to, nil)
      gaps.put(tx, id, from, to, reason)
    end
    state.conversion = #members == GAPS_BATCH and "gaps" or nil
    if not transaction.spend(tx, #members) then return false end
  end
end

--- The backfill's first window after this time that was reached and is not complete.
---@param backfill Backfill
---@return {window_start: integer, window_end: integer, status?: string}?
local function next_exception(group, backfill, at)
  local first
  local function consider(window)
    local is_first = not first or window.window_end < first.window_end
    if window.window_end > at and is_first then first = window end
  end
  for _, set in ipairs({ ":failed", ":redo" }) do
    local member = unpack(entries.members(group, set, backfill.position, at, 1))
    if member then consider(entries.parse(member)) end
  end
  for _, run in ipairs(backfill.open_runs) do
    consider(run)
  end
  return first
end

--- `place` is how far it has come: the index of a range, and a time in that.
---@param tx Transaction
---@param group Group
---@param backfill Backfill
---@param place {range?: integer, at?: integer}
function coverage_1.of_backfill(tx, group, backfill, place)
  local rule = rules.get(tx, backfill.rule)
  -- A newer rule of the same id has computed none of this.
  if not rule or rules.state(tx, rule).created_at > group.head.created_at then return true end
  while (place.range or 0) < backfill.ranges do
    local index = place.range or 0
    local from, to = groups.range_at(groups.ranges(group, backfill, index, 1), 0)
    if group.head.reverse then
      from = math.max(from, backfill.cursor)
    else
      to = math.min(to, backfill.cursor)
    end
    from = math.max(from, place.at or from)
    local exception = next_exception(group, backfill, from)
    if exception and exception.window_end > to then exception = nil end
    local complete_until = exception and exception.window_start or to
    if from < complete_until then
      coverage.cover(tx, rule.id, from, complete_until)
      coverage.set_origin(tx, rule.id, from, complete_until, group.id)
    end
    if exception and exception.status == "failed" then
      coverage.add_gap(tx, rule.id, exception.window_start, exception.window_end, "failed")
    end
    place.range, place.at = exception and index or index + 1, exception and exception.window_end
    if not transaction.spend(tx, 2 + #backfill.open_runs / 50) then return false end
  end
  return true
end

return coverage_1
