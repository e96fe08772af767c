--- Tells the rules that run after one what has become of it. Each that had read a changed span is
--- stale there, which is a change in its turn. One that lacked the span may run now.
local agenda = require("runtime.agenda")
local collections = require("runtime.collections")
local coverage = require("rules.coverage")
local inputs = require("rules.inputs")
local rules = require("rules.rules")
local spans = require("rules.spans")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")

local call = redis.call
local readers = {}

local BATCH = 25
local ALL_TOLD = "changes"

--- The ids of the next readers after this one. Empty text comes before the first.
local function next_readers(tx, id, after)
  return collections.with_prefix(tx.keys.readers .. id, "", after, BATCH)
end

--- Returns whether it is done. If not, it may be called again.
---@param reader Rule
local function mark_stale(tx, reader, from, to)
  local key = tx.keys.covered .. reader.id
  call("ZREMRANGEBYSCORE", tx.keys.reading .. reader.id, from + 1, to)
  local span = spans.first_within(key, from, to)
  while span do
    coverage.revoke(tx, reader.id, math.max(span.from, from), math.min(span.to, to), "stale")
    if not transaction.spend(tx, 2) then return false end
    span = spans.first_within(key, from, to)
  end
  return true
end

---@param upstream Rule
---@param change Span
---@return boolean? is_done Nil if a timetable is missing.
local function tell_one(tx, upstream, reader, change)
  local from, to = inputs.readers_of(tx, reader, upstream, change.from, change.to)
  if not from then
    -- A zone that the workers lack must not hold up other readers, so all that follows is stale.
    if not timetables.is_refused(tx) then return nil end
    from, to = change.from, spans.NEVER
  end
  if from >= to then return true end
  inputs.recheck(tx, reader, from, to)
  ---@cast to integer
  local last = reader.last or spans.NEVER
  if last < to then -- it lacks nothing past its end, so there it only forgets
    spans.put(tx.keys.covered .. reader.id, math.max(from, last), to, nil)
  end
  return last <= from or mark_stale(tx, reader, from, math.min(to, last))
end

--- The handler of a rule with changes. The value of each is the last reader that has been told.
---@type Handler
function readers.tell_changes(tx, id)
  local key, upstream = tx.keys.changes .. id, rules.get(tx, id)
  local change, later = unpack(spans.after(key, -spans.NEVER, "2"))
  local ids = change and upstream and next_readers(tx, id, change.value) or {}
  for at, reader_id in ipairs(ids) do
    local is_done = tell_one(tx, assert(upstream), assert(rules.get(tx, reader_id)), change)
    if is_done then change.value = reader_id end
    if not (is_done and transaction.spend(tx)) or at == BATCH then
      spans.put(key, change.from, change.to, change.value)
      if is_done == nil then return timetables.wait(tx, agenda.item("changes", id)) end
      return tx.now
    end
  end
  if change then spans.put(key, change.from, change.to, nil) end
  rules.tell_followers(tx, id)
  if later then return tx.now end
  call("SREM", tx.keys.changed_rules, id)
  agenda.announce(tx, ALL_TOLD)
end

--- Returns whether every change has been told. If not, the item comes up again when one has.
---@param tx Transaction
---@param item string
function readers.are_all_told(tx, item)
  if call("EXISTS", tx.keys.changed_rules) == 0 then return true end
  agenda.wait_for(tx, ALL_TOLD, item)
  return false
end

--- For a rule that may suit its readers now though it has run nothing: it has a new definition,
--- or a span was marked as done.
---@param tx Transaction
---@param id string
function readers.recheck(tx, id)
  if rules.has_readers(tx, id) then agenda.start_steps(tx, agenda.item("recheck", id), {}) end
  rules.tell_followers(tx, id)
end

--- The handler of that.
---@type Handler
function readers.recheck_some(tx, id)
  return agenda.step(tx, agenda.item("recheck", id), function(cursor)
    local ids = next_readers(tx, id, cursor.after)
    for _, reader_id in ipairs(ids) do
      inputs.recheck(tx, assert(rules.get(tx, reader_id)))
    end
    transaction.spend(tx, #ids)
    cursor.after = ids[#ids]
    return #ids == BATCH and tx.now or nil
  end)
end

return readers
