--- Makes a group's runs. Backfills with a window to offer stand in the group's ":next" set, in an
--- ordered group by window end and then by position. A run waits for earlier windows, and for
--- `after`. It never waits for an equal window, which would deadlock.
local agenda = require("runtime.agenda")
local collections = require("runtime.collections")
local coverage = require("rules.coverage")
local cursors = require("rules.cursors")
local entries = require("rules.entries")
local gaps = require("rules.gaps")
local groups = require("rules.groups")
local location = require("jobs.location")
local rules = require("rules.rules")
local runs = require("rules.runs")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")

local call = redis.call
local barrier = {}

local MOST_OPEN_RUNS, FAILURES_BEFORE_PAUSE, FOLLOWER_BATCH = 2000, 1000, 50
local ERROR_BYTES = 500

---@param group Group
local function is_ordered(group) return group.head.mode ~= "independent" end

--- Puts the backfill in the ":next" set if it has a window that may run, and else takes it out.
---@param tx Transaction
---@param group Group
---@param position string
---@param backfill Backfill
function barrier.offer(tx, group, position, backfill)
  local key, open_runs = group.key .. ":next", #backfill.open_runs
  if cursors.has_more(backfill) and is_ordered(group) then
    call("ZADD", key, cursors.earliest_end(tx, group, position, backfill), position)
  elseif cursors.has_more(backfill) and open_runs < group.head.concurrency then
    call("ZADD", key, backfill.complete + backfill.failed + open_runs, position)
  else
    call("ZREM", key, position)
  end
end

--- One of the backfill's windows has been decided, so those that wait for it may go on.
local function note_progress(group, position, backfill)
  if backfill.has_followers then
    group.head.moved_on = group.head.moved_on or {}
    group.head.moved_on[position], backfill.has_followers = true, nil
  end
end

---@param group Group
local function offer_some_followers(tx, group)
  local key, moved_on = group.key .. ":followers", group.head.moved_on or {}
  local upstream = next(moved_on) --[[@as string]]
  local members = collections.with_prefix(key, upstream, nil, FOLLOWER_BATCH)
  for _, member in ipairs(members) do
    local position = string.sub(member, #upstream + 1)
    barrier.offer(tx, group, position, groups.backfill(tx, group, position))
    call("ZREM", key, member)
  end
  transaction.spend(tx, #members)
  if #members < FOLLOWER_BATCH then moved_on[upstream] = nil end
  if not next(moved_on) then group.head.moved_on = nil end
end

--- Whether a window of `upstream` that ends within from..to may still be to come. Nil if a
--- timetable is missing.
---@param group Group
---@param upstream Backfill
---@return boolean?
local function is_undecided(tx, group, position, upstream, from, to)
  for _, run in ipairs(upstream.open_runs) do
    if from < run.window_end and run.window_end <= to then return true end
  end
  if upstream.redo > 0 and entries.has_within(group, ":redo", position, from, to) then
    return true
  end
  if upstream.cursor == upstream.stop then return false end
  local _, next_end = cursors.at_cursor(tx, group, upstream)
  if not next_end then return nil end
  if group.head.reverse then return next_end > from end
  return next_end <= to
end

---@param backfill Backfill
---@return "succeeded"|"failed"|"undecided"|"unknown" verdict
---@return string? position Of the upstream backfill that has failed or is undecided.
local function check_upstream(tx, group, backfill, from, to)
  local failed
  for _, position in ipairs(backfill.after) do
    local upstream = groups.backfill(tx, group, position)
    local is_open = is_undecided(tx, group, position, upstream, from, to)
    if is_open ~= false then return is_open and "undecided" or "unknown", position end
    local has_failures = upstream.failed + upstream.cancelled > 0
    if has_failures and entries.has_within(group, ":failed", position, from, to) then
      failed = position
    end
  end
  return failed and "failed" or "succeeded", failed
end

---@param group Group
---@param backfill Backfill
---@param entry Entry
local function record_failure(tx, group, position, backfill, entry)
  local head = group.head
  entries.add_failed(group, position, entry)
  backfill[entry.status], head.failures = backfill[entry.status] + 1, head.failures + 1
  if head.status == "running" and head.failures - head.accepted >= FAILURES_BEFORE_PAUSE then
    groups.set_status(tx, group, "paused", head.failures .. " of its entries have failed")
  end
end

local function fail_for_upstream(tx, group, position, backfill, upstream, from, to)
  record_failure(tx, group, position, backfill, {
    window_start = from,
    window_end = to,
    status = "failed",
    error = "it runs after rule '" .. upstream.rule .. "', which did not succeed in this window",
    job_id = false,
  })
  note_progress(group, position, backfill)
end

---@param group Group
---@param backfill Backfill
local function make_run(tx, group, position, backfill, from, to)
  local rule = assert(rules.get(tx, backfill.rule))
  local job = runs.create(tx, rule, {
    rule_id = rule.id,
    window_start = from,
    window_end = to,
    group_id = group.id,
    position = position,
    tz = backfill.tz or rule.tz,
  }, tx.now)
  location.add(tx, job)
  table.insert(backfill.open_runs, { job_id = job.id, window_end = to })
  group.head.open_runs, group.head.front = group.head.open_runs + 1, to
  transaction.spend(tx, 0.5)
end

--- Deals with the head of ":next", and returns whether the group may go on.
---@param group Group
local function step(tx, group, position, score)
  local head, backfill = group.head, groups.backfill(tx, group, position)
  local from, to, member = cursors.peek(tx, group, position, backfill)
  if not to then return timetables.wait(tx, group.item) end
  if is_ordered(group) and to ~= score then
    call("ZADD", group.key .. ":next", to, position)
    return true
  end
  if is_ordered(group) and head.open_runs > 0 and to ~= head.front then return false end

  local verdict, upstream_position = check_upstream(tx, group, backfill, from, to)
  local upstream = upstream_position and groups.backfill(tx, group, upstream_position)
  if verdict == "unknown" then return timetables.wait(tx, group.item) end
  if upstream and verdict == "undecided" then
    call("ZADD", group.key .. ":followers", "0", upstream_position .. position)
    call("ZREM", group.key .. ":next", position)
    upstream.has_followers = true
    return true
  end
  if upstream then
    fail_for_upstream(tx, group, position, backfill, upstream, from, to)
  else
    make_run(tx, group, position, backfill, from, to)
  end
  cursors.pass(group, backfill, from, to, member)
  barrier.offer(tx, group, position, backfill)
  return true
end

--- Returns whether the group may go on.
---@param group Group
local function advance_once(tx, group)
  local head = group.head
  if head.status ~= "running" or head.pass then return false end
  if head.open_runs >= (head.mode == "serial" and 1 or MOST_OPEN_RUNS) then return false end
  if head.moved_on then
    offer_some_followers(tx, group)
    return true
  end
  local position, score = unpack(call("ZRANGE", group.key .. ":next", "0", "0", "WITHSCORES"))
  if position then return step(tx, group, position, tonumber(score)) end
  if head.open_runs == 0 and head.failures > 0 then
    groups.set_status(tx, group, "failed", head.failures .. " of its entries did not succeed")
  elseif head.open_runs == 0 then
    groups.set_status(tx, group, "complete")
  end
  return false
end

--- The handler of a group that may have runs to make.
---@type Handler
function barrier.advance(tx, id)
  local group = groups.load(tx, id)
  while group and advance_once(tx, group) do
    if not transaction.spend(tx) then return tx.now end
  end
end

---@param job Job
local function cause_of(job)
  if not job.problem then return "its job was " .. job.location end
  local error_type, message = unpack(job.problem)
  local cause = error_type .. ": " .. message
  if #cause <= ERROR_BYTES then return cause end
  -- Drops the last character too, which the cut may have split.
  return (string.gsub(string.sub(cause, 1, ERROR_BYTES), "[^\128-\191][\128-\191]*$", "..."))
end

local function record_success(tx, backfill, run)
  backfill.complete = backfill.complete + 1
  gaps.cover(tx, run.rule_id, run.window_start, run.window_end)
  local rule = run.window_end > backfill.settled and rules.get(tx, run.rule_id)
  if rule then coverage.note_covered(tx, rule, run.window_start, run.window_end) end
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
    record_success(tx, backfill, run)
  else
    local cause = cause_of(job)
    record_failure(tx, group, position, backfill, {
      window_start = run.window_start,
      window_end = run.window_end,
      status = job.location == "cancelled" and "cancelled" or "failed",
      error = cause,
      job_id = job.id,
    })
    if head.status == "running" and head.on_error == "pause" then
      local reason = "a run of rule '" .. backfill.rule .. "' did not succeed: " .. cause
      groups.set_status(tx, group, "paused", reason)
    end
  end
  if groups.is_open(group) then
    if not is_ordered(group) then barrier.offer(tx, group, position, backfill) end
    note_progress(group, position, backfill)
    agenda.soon(tx, group.item)
  end
end

return barrier
