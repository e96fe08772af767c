-- Releases a group's runs. Backfills with a window to offer stand in the group's ":next" set, in an
-- ordered group by run_at and then by place. A run waits for earlier run_at only, and for `after`.
local barrier = {}
local groups, cursors = lib.groups, lib.cursors
local MOST_OUT = 2000
local FAILURES_BEFORE_PAUSE = 1000
local ERROR_BYTES = 500

local function is_ordered(group)
  return group.stored.mode ~= "independent"
end

function barrier.offer(group, place, backfill)
  local next_key = group.key .. ":next"
  if not cursors.has_more(backfill) then
    call("ZREM", next_key, place)
  elseif is_ordered(group) then
    call("ZADD", next_key, string.format("%d", cursors.earliest_end(group, place, backfill)), place)
  elseif #backfill.out < group.stored.concurrency then
    call("ZADD", next_key, backfill.complete + backfill.failed + #backfill.out, place)
  else
    call("ZREM", next_key, place)
  end
end

local function offer_followers(group, backfill)
  for place in pairs(backfill.followers or {}) do
    barrier.offer(group, place, groups.backfill(group, place))
  end
  backfill.followers = nil
end

local function has_entry_within(group, set, place, from, to)
  local low, high = "(" .. groups.entry_prefix(place, from + 1), "(" .. groups.entry_prefix(place, to + 1)
  return call("ZLEXCOUNT", group.key .. set, low, high) > 0
end

-- Whether a window of `upstream` that ends within from..to may still be to come.
local function is_undecided(group, place, upstream, from, to)
  for _, run in ipairs(upstream.out) do
    if from < run[2] and run[2] <= to then return true end
  end
  if upstream.redo > 0 and has_entry_within(group, ":redo", place, from, to) then return true end
  if upstream.cursor == upstream.stop then return false end
  local _, next_end = cursors.at_cursor(group, upstream)
  if group.stored.reverse then return next_end > from end
  return next_end <= to
end

-- Returns an upstream backfill that this window must wait for, or else one that has failed it.
local function check_upstream(group, backfill, from, to)
  local failed
  for _, place in ipairs(backfill.after) do
    local upstream = groups.backfill(group, place)
    if is_undecided(group, place, upstream, from, to) then return upstream end
    if upstream.failed + upstream.cancelled > 0 and has_entry_within(group, ":failed", place, from, to) then
      failed = upstream
    end
  end
  return nil, failed
end

local function record_failure(group, place, backfill, from, to, status, cause, job_id)
  local stored = group.stored
  local details = cmsgpack.pack(from, to, status, cause, job_id or false)
  call("ZADD", group.key .. ":failed", 0, groups.entry_prefix(place, to) .. details)
  backfill[status], stored.failures = backfill[status] + 1, stored.failures + 1
  if stored.status == "running" and stored.failures - stored.accepted >= FAILURES_BEFORE_PAUSE then
    groups.set_status(group, "paused", stored.failures .. " of its entries have failed")
  end
end

local function release(group, place, backfill, from, to)
  local job = lib.runs.create(lib.rules.get(backfill.rule), from, to, now, group.id, place, backfill.tz)
  lib.placing.place(job)
  backfill.out[#backfill.out + 1] = { job.id, to }
  group.stored.out, group.stored.front = group.stored.out + 1, to
end

-- Deals with the head of ":next". Returns false if nothing more may go now.
local function step(group, place, score)
  local stored, backfill = group.stored, groups.backfill(group, place)
  local from, to, member = cursors.peek(group, place, backfill)
  if is_ordered(group) then
    if to ~= score then return call("ZADD", group.key .. ":next", to, place) end
    if stored.out > 0 and to ~= stored.front then return false end
  end

  local undecided, failed = check_upstream(group, backfill, from, to)
  if undecided then
    undecided.followers = undecided.followers or {}
    undecided.followers[place] = true
    return call("ZREM", group.key .. ":next", place)
  end
  cursors.pass(group, backfill, from, to, member)
  if failed then
    local cause = "it runs after rule '" .. failed.rule .. "', which did not succeed in this window"
    record_failure(group, place, backfill, from, to, "failed", cause)
    offer_followers(group, backfill)
  else
    release(group, place, backfill, from, to)
  end
  barrier.offer(group, place, backfill)
  return true
end

function barrier.advance(id)
  local group = groups.load(id)
  local stored = group and group.stored
  while group and stored.status == "running" and stored.out < (stored.mode == "serial" and 1 or MOST_OUT) do
    local head = call("ZRANGE", group.key .. ":next", "0", "0", "WITHSCORES")
    if not head[1] then
      if stored.out > 0 then return end
      local reason = stored.failures > 0 and stored.failures .. " of its entries did not succeed" or nil
      return groups.set_status(group, reason and "failed" or "complete", reason)
    end
    if not step(group, head[1], tonumber(head[2])) then return end
    if not lib.agenda.spend() then return soon(group.item) end
  end
end

local function cause_of(job)
  local cause = job.problem and job.problem[1] .. ": " .. job.problem[2] or "its job was " .. job.status
  if #cause <= ERROR_BYTES then return cause end
  -- Drops the last character too, which the cut may have split.
  return (string.gsub(string.sub(cause, 1, ERROR_BYTES), "[^\128-\191][\128-\191]*$", "..."))
end

function barrier.run_ended(job)
  local _, from, to, id, place = unpack(job.extras.run)
  local group = groups.load(id)
  if not group then return end
  local stored, backfill = group.stored, groups.backfill(group, place)
  lib.runs.remove(backfill.out, job.id)
  stored.out = stored.out - 1
  if job.status == "complete" then
    backfill.complete = backfill.complete + 1
    local rule = to > backfill.settled and lib.rules.get(backfill.rule)
    if rule then lib.coverage.note_covered(rule, from, to) end
  else
    local cause = cause_of(job)
    record_failure(group, place, backfill, from, to, job.status == "cancelled" and "cancelled" or "failed", cause, job.id)
    if stored.status == "running" and stored.on_error == "pause" then
      groups.set_status(group, "paused", "a run of rule '" .. backfill.rule .. "' did not succeed: " .. cause)
    end
  end
  if groups.is_open(group) then
    if not is_ordered(group) then barrier.offer(group, place, backfill) end
    offer_followers(group, backfill)
    soon(group.item)
  end
end

return barrier
