--- What a run needs of the rules that it runs after. _model/lineage.py has the same sums, for
--- planning.
local coverage = require("rules.coverage")
local rules = require("rules.rules")
local spans = require("rules.spans")
local timetables = require("rules.timetables")

local inputs = {}

---@class Need A span that a run reads.
---@field rule_id string
---@field from integer
---@field to integer
---@field first? integer The rule's start. What is before that need not be covered.

---@class Upstream How a rule reads another.
---@field back? integer
---@field overlap? boolean

local AS_USUAL = {}

---@return Upstream
function inputs.options_of(rule, upstream_id)
  return rule.upstream and rule.upstream[upstream_id] or AS_USUAL
end

--- Nil if a timetable is missing.
---@return boolean?
local function has_shorter_windows(tx, upstream, rule, at)
  local theirs, ours = timetables.period(tx, upstream, at), timetables.period(tx, rule, at)
  return theirs and ours and theirs < ours
end

---@return integer? from Nil if a timetable is missing.
---@return integer? to
local function need_of(tx, rule, upstream, from, to)
  local options = inputs.options_of(rule, upstream.id)
  local is_shorter = has_shorter_windows(tx, upstream, rule, from)
  local first = timetables.floor(tx, upstream, from - (options.back or 0))
  local last, following = timetables.around(tx, upstream, to)
  if is_shorter == nil or not (first and last and following) then return nil end
  if is_shorter and last < to and options.overlap ~= false then last = following end
  last = math.min(last, upstream.last or last)
  if not is_shorter and first >= last then first = timetables.floor(tx, upstream, last - 1) end
  return first, last
end

--- Of a rule that does not exist, a run needs its own window.
---@param tx Transaction
---@param rule Rule
---@return Need[]? needs Nil if a timetable is missing.
function inputs.of(tx, rule, from, to)
  local needs = {}
  for _, id in ipairs(rule.after) do
    local upstream, first, last = rules.get(tx, id), from, to
    if upstream then
      first, last = need_of(tx, rule, upstream, from, to)
    end
    if not first then return nil end
    if first < last then
      needs[#needs + 1] =
        { rule_id = id, from = first, to = last, first = upstream and upstream.first }
    end
  end
  return needs
end

--- The windows of `reader` that need some of this span of `upstream`. They may be none.
---@param tx Transaction
---@param reader Rule
---@param upstream Rule
---@return integer? from Nil if a timetable is missing.
---@return integer? to
function inputs.readers_of(tx, reader, upstream, from, to)
  local options = inputs.options_of(reader, upstream.id)
  to = math.min(to, upstream.last or to)
  if from >= to then return from, from end
  local is_shorter = has_shorter_windows(tx, upstream, reader, from)
  local first_start, first_end = timetables.around(tx, upstream, from)
  local last_end = timetables.next(tx, upstream, to - 1)
  local following = last_end and timetables.next(tx, upstream, last_end)
  if is_shorter == nil or not (first_end and following) then return nil end

  local may_overlap = is_shorter and options.overlap ~= false
  local first = timetables.floor(tx, reader, may_overlap and first_start or first_end - 1)
  local last = timetables.next(tx, reader, last_end + (options.back or 0) - 1)
  if not (first and last) or is_shorter then return last and first, last end
  -- A window is read until the next one has ended, and a rule's very last window for ever.
  if last_end == upstream.last then return first, spans.NEVER end
  local last_reader = timetables.floor(tx, reader, following - 1)
  return last_reader and first, last_reader and math.max(last, last_reader)
end

--- The first of these needs that is not covered, and where its first hole begins.
---@param tx Transaction
---@param needs Need[]
---@return Need?
---@return integer?
function inputs.first_lacking(tx, needs)
  for _, need in ipairs(needs) do
    local from = math.max(need.from, need.first or need.from)
    local hole = coverage.first_hole(tx, need.rule_id, from, need.to)
    if hole then return need, hole end
  end
end

--- The first of these needs with a change that its readers have yet to be told of. A run that
--- started now would be taken for one that had read the span before it changed.
---@param tx Transaction
---@param needs Need[]
---@return Need?
function inputs.first_changing(tx, needs)
  for _, need in ipairs(needs) do
    if spans.first_within(tx.keys.changes .. need.rule_id, need.from, need.to) then return need end
  end
end

--- Has the rule look again at its windows within from..to that lacked input. By default, at all.
---@param tx Transaction
---@param rule Rule
function inputs.recheck(tx, rule, from, to)
  from, to = from or -spans.NEVER, to or spans.NEVER
  local state = spans.first_within(tx.keys.gaps .. rule.id, from, to) and rules.state(tx, rule)
  if not (state and state.has_lacked_input) then return end
  local span = state.recheck or { from = from, to = to }
  state.recheck = { from = math.min(span.from, from), to = math.max(span.to, to) }
  rules.tend_soon(tx, rule.id)
end

return inputs
