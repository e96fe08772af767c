--- Making, changing and deleting rules.
local agenda = require("runtime.agenda")
local cancelling = require("flow.cancelling")
local collections = require("runtime.collections")
local coverage = require("rules.coverage")
local cycles = require("rules.cycles")
local gaps = require("rules.gaps")
local groups = require("rules.groups")
local inputs = require("rules.inputs")
local location = require("jobs.location")
local manual = require("rules.manual")
local missed = require("rules.missed")
local readers = require("rules.readers")
local records = require("jobs.records")
local rules = require("rules.rules")
local runs = require("rules.runs")
local spans = require("rules.spans")
local transaction = require("runtime.transaction")

local call = redis.call
local definitions = {}

local REWRITE_BATCH = 50

--- The agenda item that writes a changed rule's queued runs anew.
---@param id string
function definitions.rewrite_item(id) return agenda.item("rewrite", id) end

--- The agenda item that picks whose declaration of the rule holds (see workers.declarations).
---@param id string
function definitions.owner_item(id) return agenda.item("owner", id) end

local function has_same_windows(a, b)
  for _, name in ipairs({ "every", "origin", "cron", "tz", "live" }) do
    if a[name] ~= b[name] then return false end
  end
  return a.live or (a.first == nil) == (b.first == nil)
end

--- Whether their runs read the same windows of the same rules.
local function has_same_inputs(a, b)
  for at = 1, math.max(#a.after, #b.after) do
    local ours, theirs = inputs.options_of(a, a.after[at]), inputs.options_of(b, b.after[at])
    local is_alike = ours.back == theirs.back and ours.overlap == theirs.overlap
    if not (is_alike and a.after[at] == b.after[at]) then return false end
  end
  return a.every == b.every and a.cron == b.cron and a.tz == b.tz
end

--- Its runs that are under way end as stale, and what waits for its old input looks again.
---@param old Rule
local function forget_inputs(tx, old)
  call("UNLINK", tx.keys.reading .. old.id)
  for _, id in ipairs(old.after) do
    rules.tell_followers(tx, id)
  end
end

--- Its first window is the first that comes due from now on. With a `start`, the earlier ones are
--- gaps.
---@param rule Rule
local function start_afresh(tx, rule)
  local state = rules.state(tx, rule)
  state.cursor, state.unchecked_from = tx.now - rule.delay, rule.first
end

--- A rule has no gap outside the span that it is responsible for.
---@param old? Rule
---@param new Rule
local function apply_bounds(tx, old, new)
  local state = rules.state(tx, new)
  state.cursor = math.max(state.cursor, new.first or state.cursor)
  if not old then return end
  if new.first and new.first ~= old.first then
    state.unchecked_from, state.deadline_checked = new.first, nil
    gaps.cut(tx, new.id, -spans.NEVER, new.first)
  end
  -- It had not begun, and now begins sooner.
  if old.first and old.first > tx.now - new.delay and new.first ~= old.first then
    state.cursor = math.max(tx.now - new.delay, new.first or -spans.NEVER)
  end
  if new.last and new.last ~= old.last then gaps.cut(tx, new.id, new.last, spans.NEVER) end
  if old.last and old.last < (new.last or math.huge) then
    local since = math.max(new.first or state.created_at, old.last) --[[@as integer]]
    state.unchecked_from = math.min(state.unchecked_from or since, since)
  end
  if not new.deadline then
    state.deadline_checked, state.late_window = nil, nil
  end
end

--- Stores a definition, and keeps the rule's pause, gaps and history.
---@param tx Transaction
---@param new Rule
---@return Rule stored
function definitions.define(tx, new)
  local old = rules.get(tx, new.id)
  if old and old.packed == new.packed then return old end
  local has_new_windows = not (old and has_same_windows(old, new))
  if old and has_new_windows then missed.close_schedule(tx, old) end
  rules.store(tx, new)
  if has_new_windows then start_afresh(tx, new) end
  apply_bounds(tx, old, new)
  if old then
    agenda.start_steps(tx, definitions.rewrite_item(new.id), {})
    inputs.recheck(tx, new)
    if not has_same_inputs(old, new) then forget_inputs(tx, old) end
  end
  cycles.mark(tx, new.id, rules.state(tx, new).cycle)
  readers.recheck(tx, new.id)
  rules.tend_soon(tx, new.id)
  return new
end

--- Stores a rule if it is missing or dormant, and does not fire it until a worker declares it.
---@param tx Transaction
---@param new Rule
function definitions.define_dormant(tx, new)
  local old = rules.get(tx, new.id)
  if not old or rules.state(tx, old).is_dormant then
    rules.state(tx, definitions.define(tx, new)).is_dormant = true
  end
end

---@param tx Transaction
---@param rule Rule
---@param owner_id? string The worker whose declaration holds. Nil for a rule made at run time.
function definitions.set_owner(tx, rule, owner_id)
  local state = rules.state(tx, rule)
  if state.is_dormant then
    state.is_dormant = nil
    start_afresh(tx, rule)
    apply_bounds(tx, nil, rule)
    rules.tend_soon(tx, rule.id)
  end
  state.owner, state.unowned_at, state.ignored_since = owner_id, nil, nil
  if state.is_undeclared then agenda.soon(tx, definitions.owner_item(rule.id)) end
end

--- The ids of the rule's live runs and backfill runs that sort after this id, in order.
local function open_runs_after(tx, rule, after)
  local ids = {}
  local function collect(open_runs)
    for _, run in ipairs(open_runs) do
      if run.job_id > after then ids[#ids + 1] = run.job_id end
    end
  end
  collect(rules.state(tx, rule).live_runs)
  for _, backfill in pairs(groups.of_rule(tx, rule.id)) do
    collect(backfill.open_runs)
  end
  table.sort(ids)
  return ids
end

local function rewrite_run(tx, id)
  local job = records.load(tx, id)
  if job and location.is_queued(job) then
    local lane_kind = job.history.lane_kind == "unknown" and "unknown" or nil
    runs.requeue(tx, job, { lane_kind = lane_kind, is_retrying = job.history.is_retrying })
  end
  return transaction.spend(tx, 2)
end

--- Rewrites the rule's live runs and backfill runs, and then its manual ones.
---@type Handler
function definitions.rewrite_runs(tx, id)
  return agenda.step(tx, definitions.rewrite_item(id), function(cursor)
    local rule = rules.get(tx, id)
    if not rule then return nil end
    for _, job_id in ipairs(cursor.scan and {} or open_runs_after(tx, rule, cursor.after or "")) do
      cursor.after = job_id
      if not rewrite_run(tx, job_id) then return tx.now end
    end
    local found
    found, cursor.scan = collections.scan("ZSCAN", manual.key(tx, rule), cursor.scan, REWRITE_BATCH)
    for job_id in collections.pairs(found) do
      rewrite_run(tx, job_id)
    end
    return cursor.scan and tx.now
  end)
end

local function cancel_if_queued(tx, id)
  local job = records.load(tx, id)
  if not (job and location.is_queued(job)) then return true end
  cancelling.cancel(tx, job)
  return transaction.spend(tx, 2)
end

--- Cancels the rule's queued runs, and then removes it. Until then the rule is whole, and each
--- cancelled live run leaves its gap.
---@param tx Transaction
---@param rule Rule
---@return boolean is_done False if it has runs left for another call.
function definitions.delete(tx, rule)
  rules.tend_soon(tx, rule.id)
  local id = unpack(manual.first(tx, rule, 1))
  while id do
    manual.remove(tx, rule, id)
    cancel_if_queued(tx, id)
    if not transaction.spend(tx) then return false end
    id = unpack(manual.first(tx, rule, 1))
  end
  local live_runs = rules.state(tx, rule).live_runs
  for at = #live_runs, 1, -1 do
    if live_runs[at] and not cancel_if_queued(tx, live_runs[at].job_id) then return false end
  end
  local cycle = rules.state(tx, rule).cycle
  rules.erase(tx, rule)
  coverage.erase(tx, rule.id)
  cycles.mark(tx, rule.id, cycle)
  rules.tell_followers(tx, rule.id)
  agenda.schedule(tx, definitions.owner_item(rule.id), nil)
  return true
end

return definitions
