--- Makes a group's runs. Backfills with a window to offer stand in the group's ":next" set, in an
--- ordered group by window end and then by position. A run waits for earlier windows, and for its
--- input. It never waits for an equal window, which would deadlock.
local agenda = require("runtime.agenda")
local collections = require("runtime.collections")
local coverage = require("rules.coverage")
local cursors = require("rules.cursors")
local entries = require("rules.entries")
local groups = require("rules.groups")
local inputs = require("rules.inputs")
local location = require("jobs.location")
local readers = require("rules.readers")
local rules = require("rules.rules")
local runs = require("rules.runs")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")
local waiting = require("rules.waiting")

local call = redis.call
local barrier = {}

local MOST_OPEN_RUNS, FAILURES_BEFORE_PAUSE, FOLLOWER_BATCH = 2000, 1000, 50
-- The last index of each read of ":next". Often only one backfill may run, so the reads start small.
local FIRST_READ, SECOND_READ, LATER_READ = "0", "7", "63"
local is_ordered = groups.is_ordered

--- Puts the backfill in the ":next" set if it has a window that may run, and else takes it out.
---@param tx Transaction
---@param group Group
---@param backfill Backfill
function barrier.offer(tx, group, backfill)
  local key, position, open_runs = group.key .. ":next", backfill.position, #backfill.open_runs
  backfill.waits_for = nil
  if cursors.has_more(backfill) and is_ordered(group) then
    call("ZADD", key, cursors.earliest_end(tx, group, backfill), position)
  elseif cursors.has_more(backfill) and open_runs < group.head.concurrency then
    call("ZADD", key, backfill.complete + backfill.failed + open_runs, position)
  else
    call("ZREM", key, position)
  end
end

--- The handler of a backfill that has waited for another group.
---@type Handler
function barrier.offer_again(tx, name)
  local id, position = string.match(name, "^(.*)\t(.*)$")
  local group = groups.load(tx, id)
  if not (group and groups.is_open(group)) then return end
  barrier.offer(tx, group, groups.backfill(tx, group, position))
  agenda.soon(tx, group.item)
end

---@param group Group
local function offer_some_followers(tx, group)
  local key, moved_on = group.key .. ":followers", group.head.moved_on or {}
  local upstream = next(moved_on) --[[@as string]]
  local members = collections.with_prefix(key, upstream, nil, FOLLOWER_BATCH)
  for _, member in ipairs(members) do
    local position = string.sub(member, #upstream + 1)
    barrier.offer(tx, group, groups.backfill(tx, group, position))
    call("ZREM", key, member)
  end
  transaction.spend(tx, #members)
  if #members < FOLLOWER_BATCH then moved_on[upstream] = nil end
  if not next(moved_on) then group.head.moved_on = nil end
end

---@param group Group
---@param backfill Backfill
---@param entry Entry
local function record_failure(tx, group, backfill, entry)
  local head = group.head
  entries.add(group, ":failed", backfill.position, entry)
  backfill[entry.status], head.failures = backfill[entry.status] + 1, head.failures + 1
  if head.status == "running" and head.failures - head.accepted >= FAILURES_BEFORE_PAUSE then
    groups.set_status(tx, group, "paused", head.failures .. " of its entries have failed")
  end
end

---@param need Need
local function fail_for_input(tx, group, backfill, need, from, to)
  record_failure(tx, group, backfill, {
    window_start = from,
    window_end = to,
    status = "failed",
    error = "it runs after rule '" .. need.rule_id .. "', which does not cover what it needs",
    job_id = false,
  })
  coverage.add_gap(tx, backfill.rule, from, to, "failed")
  waiting.note_progress(group, backfill)
  rules.tell_followers(tx, backfill.rule)
end

---@param group Group
---@param backfill Backfill
local function make_run(tx, group, backfill, rule, from, to)
  local job = runs.create(tx, rule, {
    rule_id = rule.id,
    window_start = from,
    window_end = to,
    group_id = group.id,
    position = backfill.position,
    tz = backfill.tz or rule.tz,
    is_quiet = backfill.is_quiet,
  }, tx.now)
  location.add(tx, job)
  table.insert(backfill.open_runs, { job_id = job.id, window_start = from, window_end = to })
  group.head.open_runs, group.head.front = group.head.open_runs + 1, to
  transaction.spend(tx, 0.5)
end

--- For a rule that runs after others.
---@param group Group
---@param rule Rule
---@return "decided"|"waits"|"stops" verdict The last if the whole group is to wait.
local function run_if_supplied(tx, group, backfill, rule, from, to)
  local needs = inputs.of(tx, rule, from, to)
  if not needs then return timetables.wait(tx, group.item) or "stops" end
  transaction.spend(tx, #needs)
  local supplier, lacking = waiting.find_supplier(tx, group, needs)
  local is_on_cycle = supplier and supplier.backfill.reach and rules.state(tx, rule).cycle
  if supplier and not is_on_cycle then
    waiting.begin(tx, group, backfill, to, supplier)
    return "waits"
  end
  local changing = inputs.first_changing(tx, needs)
  if changing then
    rules.follow(tx, changing.rule_id, group.item)
    return "stops"
  end
  lacking = lacking or supplier and supplier.need or waiting.find_lacking(tx, group, needs)
  if lacking then
    fail_for_input(tx, group, backfill, lacking, from, to)
  else
    make_run(tx, group, backfill, rule, from, to)
  end
  return "decided"
end

--- Deals with the head of ":next", and returns whether the group may go on.
---@param group Group
local function step(tx, group, position, score)
  local head, backfill = group.head, groups.backfill(tx, group, position)
  waiting.set_stalled(tx, group, head.open_runs == 0 and backfill.waits_for or nil)
  if backfill.waits_for then return false end
  local from, to, member = cursors.peek(tx, group, backfill)
  if not to then return timetables.wait(tx, group.item) end
  if is_ordered(group) and to ~= score then
    call("ZADD", group.key .. ":next", to, position)
    return true
  end
  if is_ordered(group) and head.open_runs > 0 and to ~= head.front then return false end

  local rule = assert(rules.get(tx, backfill.rule))
  if #rule.after == 0 then
    make_run(tx, group, backfill, rule, from, to)
  else
    local verdict = run_if_supplied(tx, group, backfill, rule, from, to)
    if verdict ~= "decided" then return verdict == "waits" end
  end
  cursors.pass(group, backfill, from, to, member)
  barrier.offer(tx, group, backfill)
  return true
end

--- The first of ":next" and its score. A step only ever moves its own backfill further back, so
--- those that have the same score are read ahead, into `ahead`.
---@param ahead {at: integer, found: string[]}
---@return string? position
---@return string? score
local function next_in_line(group, ahead)
  local at, found = ahead.at + 2, ahead.found
  if not (found[at] and found[at + 1] == found[at - 1]) then
    local last = at > 3 and LATER_READ or at > 1 and SECOND_READ or FIRST_READ
    at, found = 1, call("ZRANGE", group.key .. ":next", "0", last, "WITHSCORES")
  end
  ahead.at, ahead.found = at, found
  return found[at], found[at + 1]
end

--- Returns whether the group may go on.
---@param group Group
local function advance_once(tx, group, ahead)
  local head = group.head
  if head.status ~= "running" or head.pass then return false end
  if head.open_runs >= (head.mode == "serial" and 1 or MOST_OPEN_RUNS) then return false end
  if head.moved_on then
    offer_some_followers(tx, group)
    ahead.found = {}
    return true
  end
  local position, score = next_in_line(group, ahead)
  if position then return step(tx, group, position, tonumber(score)) end
  -- Whoever sees the group end must also see what it has made stale.
  if head.open_runs > 0 or not readers.are_all_told(tx, group.item) then return false end
  if head.failures > 0 then
    groups.set_status(tx, group, "failed", head.failures .. " of its entries did not succeed")
  else
    groups.set_status(tx, group, "complete")
  end
  return false
end

--- The handler of a group that may have runs to make.
---@type Handler
function barrier.advance(tx, id)
  local group, ahead = groups.load(tx, id), { at = -1, found = {} }
  while group and advance_once(tx, group, ahead) do
    if not transaction.spend(tx) then return tx.now end
  end
end

---@param group Group
---@param backfill Backfill
---@param job Job
local function record_unfinished(tx, group, backfill, job)
  local run = job.run --[[@as Run]]
  local head = group.head
  local entry = {
    window_start = run.window_start,
    window_end = run.window_end,
    status = job.location == "cancelled" and "cancelled" or "failed",
    error = runs.cause_of(job),
    job_id = job.id,
  }
  if job.history.lacks and groups.is_open(group) then
    entries.add(group, ":redo", backfill.position, entry)
    backfill.redo = backfill.redo + 1
    return barrier.offer(tx, group, backfill)
  end
  record_failure(tx, group, backfill, entry)
  if head.status == "running" and head.on_error == "pause" then
    local reason = "a run of rule '" .. backfill.rule .. "' did not succeed: " .. entry.error
    groups.set_status(tx, group, "paused", reason)
  end
end

--- Writes the backfill's streak into its rule's origins.
---@param tx Transaction
---@param group Group
---@param backfill Backfill
function barrier.end_streak(tx, group, backfill)
  if backfill.streak_from and rules.get(tx, backfill.rule) then
    coverage.set_origin(tx, backfill.rule, backfill.streak_from, backfill.streak_to, group.id)
  end
  backfill.streak_from, backfill.streak_to = nil, nil
end

--- Windows mostly succeed in order, so many share one write of their origin.
---@param backfill Backfill
local function extend_streak(tx, group, backfill, from, to)
  if backfill.streak_to == from then
    backfill.streak_to = to
  elseif backfill.streak_from == to then
    backfill.streak_from = from
  else
    barrier.end_streak(tx, group, backfill)
    backfill.streak_from, backfill.streak_to = from, to
  end
  if not (cursors.has_more(backfill) and groups.is_open(group)) then
    barrier.end_streak(tx, group, backfill)
  end
end

--- For a run of a backfill.
---@param tx Transaction
---@param job Job
function barrier.run_ended(tx, job)
  local run = job.run --[[@as Run]]
  local group, position = run.group_id and groups.load(tx, run.group_id), run.position
  if not (group and position) then return end
  local head, backfill = group.head, groups.backfill(tx, group, position)
  if not runs.remove(backfill.open_runs, job.id) then return end
  head.open_runs = head.open_runs - 1
  if job.location == "complete" then
    backfill.complete = backfill.complete + 1
    extend_streak(tx, group, backfill, run.window_start, run.window_end)
  else
    record_unfinished(tx, group, backfill, job)
  end
  coverage.record(tx, job, false)
  if groups.is_open(group) then
    if not is_ordered(group) then barrier.offer(tx, group, backfill) end
    waiting.note_progress(group, backfill)
    agenda.soon(tx, group.item)
  end
end

return barrier
