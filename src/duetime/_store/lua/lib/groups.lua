-- Backfill groups. A backfill is a cursor over its windows, with at most one run out. It stands in
-- the group's ":next" set whenever it has none out and windows left, and the mode says when the
-- head of that set may go.
-- include: jobs
local RELEASE_BATCH = 500 -- the rest are released as these runs end
local FAILURES_KEPT = 1000
local ERROR_BYTES = 500
local NO_ARGUMENTS = "\145\192"

local function load_group(id)
  local key = keys.group .. id
  local group = cmsgpack.unpack(call("HGET", key, "group"))
  return { id = id, key = key, stored = group, backfills = {} }
end

-- `place` is the backfill's position in the request, as text of one width so that it sorts.
local function backfill_at(group, place)
  local backfill = group.backfills[place]
  if not backfill then
    backfill = cmsgpack.unpack(call("HGET", group.key, place))
    group.backfills[place] = backfill
  end
  return backfill
end

local function next_run_at(backfill)
  return backfill.start + (backfill.released + 1) * backfill.every
end

local function offer_next_run(group, place, backfill)
  if backfill.released < backfill.total then
    call("ZADD", group.key .. ":next", next_run_at(backfill), place)
  end
end

local function release_run(group, place, id)
  local backfill = backfill_at(group, place)
  local rule = cmsgpack.unpack(call("HGET", keys.rules, backfill.rule))
  local run_at = next_run_at(backfill)
  local run = { group.id, place, backfill.rule, run_at - backfill.every, run_at }
  local fields = cmsgpack.pack({ run = run }, rule.priority, rule.queue, rule.task)
  call("HSET", keys.jobs, id, record_head(now) .. fields .. NO_ARGUMENTS)
  make_ready(get_lane(lane_name(rule.priority, rule.queue, true)), { id })
  backfill.released, backfill.job = backfill.released + 1, id
  group.stored.out, group.stored.front = group.stored.out + 1, run_at
end

-- The barrier. A run waits for earlier run_at only: in a synchronized group, its equals may go.
local function releasable(group)
  local stored, next_key = group.stored, group.key .. ":next"
  if stored.mode == "independent" then return call("ZRANGE", next_key, 0, RELEASE_BATCH - 1) end
  if stored.mode == "serial" then
    return stored.out == 0 and call("ZRANGE", next_key, "0", "0") or {}
  end
  local front = stored.out > 0 and stored.front or call("ZRANGE", next_key, 0, 0, "WITHSCORES")[2]
  return front and call("ZRANGEBYSCORE", next_key, front, front, "LIMIT", 0, RELEASE_BATCH) or {}
end

local function set_group_status(group, status, reason)
  group.stored.status, group.stored.reason = status, reason
  if status == "running" or status == "paused" then
    call("HSET", keys.open_groups, group.id, status)
  else
    call("HDEL", keys.open_groups, group.id)
    call("ZADD", keys.ended_groups, now, group.id)
  end
end

-- Releases what may run now, ends the group if nothing is left, and stores it.
local function advance(group)
  local stored = group.stored
  if stored.status == "running" then
    local places = releasable(group)
    if #places > 0 then
      call("ZREM", group.key .. ":next", unpack(places))
      local first = reserve_job_numbers(#places)
      for i, place in ipairs(places) do
        release_run(group, place, job_id(first + i - 1))
      end
    elseif stored.out == 0 and stored.failures > 0 then
      set_group_status(group, "failed", stored.failures .. " of its runs did not succeed")
    elseif stored.out == 0 then
      set_group_status(group, "complete")
    end
  end
  for place, backfill in pairs(group.backfills) do
    call("HSET", group.key, place, cmsgpack.pack(backfill))
  end
  call("HSET", group.key, "group", cmsgpack.pack(stored))
end

local function record_failed_run(group, place, backfill, job)
  local stored = group.stored
  local status = job.status == "cancelled" and "cancelled" or "failed"
  local cause = job.problem and job.problem[1] .. ": " .. job.problem[2] or job.status
  if #cause > ERROR_BYTES then
    -- Drops the last character too, which the cut may have split.
    cause = string.gsub(string.sub(cause, 1, ERROR_BYTES), "[^\128-\191][\128-\191]*$", "...")
  end
  local failure = cmsgpack.pack({ place, backfill.released - 1, status, cause, job.id })
  call("HSET", group.key .. ":failures", job.id, failure)
  backfill[status], stored.failures = backfill[status] + 1, stored.failures + 1

  if stored.status ~= "running" then return end
  if stored.on_error == "pause" then
    set_group_status(group, "paused", "a run of rule '" .. backfill.rule .. "' ended with " .. cause)
  elseif stored.failures >= FAILURES_KEPT then
    set_group_status(group, "paused", stored.failures .. " of its runs did not succeed")
  end
end

-- Tells the groups of any runs among these ended jobs, and releases what waited for them.
local function end_runs(jobs)
  local groups = {}
  for _, job in ipairs(jobs) do
    local run = job.extras.run
    if run then
      local id, place = run[1], run[2]
      groups[id] = groups[id] or load_group(id)
      local group = groups[id]
      local backfill = backfill_at(group, place)
      backfill.job, group.stored.out = nil, group.stored.out - 1
      if job.status == "complete" then
        backfill.complete = backfill.complete + 1
      else
        record_failed_run(group, place, backfill, job)
      end
      offer_next_run(group, place, backfill)
    end
  end
  for _, group in pairs(groups) do
    advance(group)
  end
end
