--- What a rule has computed. Each span of time is covered, or is a gap, or has never been wanted.
local agenda = require("runtime.agenda")
local gaps = require("rules.gaps")
local rules = require("rules.rules")
local runs = require("rules.runs")
local spans = require("rules.spans")
local transaction = require("runtime.transaction")

local call = redis.call
local coverage = {}

local LOOKS_AT_ONCE = 20

--- The first instant of from..to that is not covered, if there is one.
---@param tx Transaction
---@return integer?
function coverage.first_hole(tx, rule_id, from, to)
  local span = spans.first_within(tx.keys.covered .. rule_id, from, from + 1)
  local hole = span and span.to or from
  return hole < to and hole or nil
end

--- Some of the parts of from..to that are neither covered nor a gap.
---@param tx Transaction
---@return Span[] parts
---@return integer? rest Where to go on, if that was not all.
function coverage.unknown_within(tx, rule_id, from, to)
  local parts = {}
  for _ = 1, LOOKS_AT_ONCE do
    if from >= to then break end
    local covered = spans.first_within(tx.keys.covered .. rule_id, from, to)
    local known = gaps.first_within(tx, rule_id, from, covered and covered.from or to)
      or covered
      or { from = to, to = to }
    if known.from > from then parts[#parts + 1] = { from = from, to = known.from } end
    from = known.to
    transaction.spend(tx, 0.5)
  end
  return parts, from < to and from or nil
end

--- Makes a gap of what is neither covered nor a gap already.
---@param tx Transaction
---@param reason GapReason
function coverage.add_gap(tx, rule_id, from, to, reason)
  local parts, rest = coverage.unknown_within(tx, rule_id, from, to)
  for _, part in ipairs(parts) do
    gaps.put(tx, rule_id, part.from, part.to, reason)
  end
  if rest then
    agenda.soon(tx, agenda.item("gap", string.format("%d\t%d\t%s\t%s", rest, to, rule_id, reason)))
  end
end

--- The handler of the rest of such a gap.
---@type Handler
function coverage.add_rest_of_gap(tx, name)
  local from, to, rule_id, reason = string.match(name, "^(.-)\t(.-)\t(.-)\t(.*)$")
  if rules.get(tx, rule_id) then coverage.add_gap(tx, rule_id, from + 0, to + 0, reason) end
end

--- What the rule wrote for this span is different now. See rules.readers.
local function note_change(tx, rule_id, from, to)
  if not rules.has_readers(tx, rule_id) then return end
  spans.put(tx.keys.changes .. rule_id, from, to, "")
  call("SADD", tx.keys.changed_rules, rule_id)
  agenda.soon(tx, agenda.item("changes", rule_id))
end

--- Returns whether the rule has gaps or readers. Most have neither, and cost no more.
---@param tx Transaction
function coverage.cover(tx, rule_id, from, to)
  local keys = tx.keys
  spans.put(keys.covered .. rule_id, from, to, true)
  if call("EXISTS", keys.gaps .. rule_id, keys.readers .. rule_id) == 0 then return false end
  if gaps.cut(tx, rule_id, from, to) then rules.tend_soon(tx, rule_id) end
  return true
end

--- Notes which backfill has covered the span. Nil is for a run outside backfills.
---@param tx Transaction
---@param group_id? string
function coverage.set_origin(tx, rule_id, from, to, group_id)
  spans.put(tx.keys.origins .. rule_id, from, to, group_id)
end

--- Makes a gap of the whole span, whatever it was.
---@param tx Transaction
---@param reason GapReason
function coverage.revoke(tx, rule_id, from, to, reason)
  local keys = tx.keys
  if spans.first_within(keys.covered .. rule_id, from, to) then
    spans.put(keys.covered .. rule_id, from, to, nil)
    coverage.set_origin(tx, rule_id, from, to, nil)
    note_change(tx, rule_id, from, to)
  end
  gaps.put(tx, rule_id, from, to, reason)
end

---@param run Run
local function record_success(tx, run, is_stale)
  local id, from, to = run.rule_id, run.window_start, run.window_end
  if is_stale then
    coverage.revoke(tx, id, from, to, "stale")
  elseif not coverage.cover(tx, id, from, to) then
    return
  end
  call("HDEL", tx.keys.failing_rules, id)
  note_change(tx, id, from, to)
end

--- A run that broke off may have undone what an earlier one wrote, so its window is a gap. But a
--- live run is a window's first, and whatever has covered that window since is newer.
---@param job Job
local function record_failure(tx, job, is_live)
  local run = job.run --[[@as Run]]
  local id, from, to = run.rule_id, run.window_start, run.window_end
  if is_live then
    gaps.cut(tx, id, from, to)
    local reason = job.location == "expired" and "missed" or "failed"
    coverage.add_gap(tx, id, from, to, reason)
    if reason == "missed" or not gaps.first_within(tx, id, from, to) then return end
  elseif
    job.location == "failed"
    or job.started and spans.first_within(tx.keys.covered .. id, from, to)
  then
    coverage.revoke(tx, id, from, to, "failed")
  else
    return
  end
  gaps.note_failure(tx, job, runs.cause_of(job))
end

--- Takes the outcome of a run that has ended into its rule's coverage.
---@param tx Transaction
---@param job Job
---@param is_live boolean
function coverage.record(tx, job, is_live)
  local run = job.run --[[@as Run]]
  local rule = rules.get(tx, run.rule_id)
  if not rule then return end
  -- A run is taken out of this set when its input changes: see rules.readers.
  local is_stale = #rule.after > 0 and call("ZREM", tx.keys.reading .. rule.id, job.id) == 0
  if job.history.lacks then return end
  if job.location == "complete" then return record_success(tx, run, is_stale) end
  record_failure(tx, job, is_live)
  rules.tell_followers(tx, run.rule_id)
end

---@param tx Transaction
function coverage.erase(tx, rule_id)
  local keys = tx.keys
  for _, prefix in ipairs({ keys.covered, keys.origins, keys.gaps, keys.failures, keys.reading }) do
    call("UNLINK", prefix .. rule_id)
  end
  call("SREM", keys.gapped_rules, rule_id)
  call("HDEL", keys.failing_rules, rule_id)
end

return coverage
