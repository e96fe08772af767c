-- Chores that any worker or producer does in passing, each in a bounded batch.
-- include: recover
local UPKEEP_EVERY = 100
local SILENCE = 700 -- longer than an idle worker's poll
local LANE_IDLE = 5000
local GROUP_AGE = 30 * 24 * 3600 * 1000
local CHORE_BATCH = 100

local function first_scored_by(key, time_ms, limit)
  return call("ZRANGEBYSCORE", key, "-inf", time_ms, "LIMIT", 0, limit)
end

-- Nobody has called for a while, so the server was out of reach or its clock jumped. Each worker
-- that could have lost its lease that way gets a full one, once, to report back.
local function extend_leases(silence)
  for _, id in ipairs(call("ZRANGE", keys.leases, 0, -1)) do
    local worker = load_worker(id)
    if worker and silence >= worker.lease / 2 and call("HSETNX", worker.key, "spared", 1) == 1 then
      call("ZADD", keys.leases, "GT", real_now + worker.lease, id)
    end
  end
end

-- The caller is alive, whatever its lease says.
local function recover_one_worker(caller_id)
  local lapsed = first_scored_by(keys.leases, real_now, 2)
  local id = lapsed[lapsed[1] == caller_id and 2 or 1]
  if not id then return false end
  local worker = load_worker(id)
  if worker then
    dismiss(worker, "lease", "the lease of worker " .. id .. " ran out")
  else
    call("ZREM", keys.leases, id)
  end
  return true
end

-- expire: ready or waiting -> expired
local function expire_jobs()
  local ids = first_scored_by(keys.expiries, now - 1, CHORE_BATCH)
  for _, id in ipairs(ids) do
    local job = load_job(id)
    if job then
      withdraw(job)
      finish_job(job, "expired")
    else
      call("ZREM", keys.expiries, id)
    end
  end
  return #ids == CHORE_BATCH
end

local function drop_idle_lanes()
  for _, name in ipairs(first_scored_by(keys.lanes, real_now - LANE_IDLE, CHORE_BATCH)) do
    local lane, void = get_lane(name), keys.void .. name
    local waiting = call("XLEN", lane.ready) - (tonumber(call("HGET", void, "all")) or 0)
    if waiting > 0 or call("EXISTS", lane.due) == 1 then
      mark_in_use(lane)
    else
      local _, queue_bell = lane_bells(lane)
      mark_drained(lane)
      call("UNLINK", lane.ready, void, keys.retrying .. name, queue_bell)
      call("ZREM", keys.due_lanes, name)
      call("ZREM", keys.lanes, name)
    end
  end
end

local function drop_one_old_group()
  local id = first_scored_by(keys.ended_groups, now - GROUP_AGE, 1)[1]
  if not id then return false end
  local key = keys.group .. id
  call("UNLINK", key, key .. ":next", key .. ":failures")
  call("ZREM", keys.ended_groups, id)
  return true
end

local function sweep_receipts()
  local cursor = call("HGET", keys.meta, "receipts_cursor") or "0"
  local scan = call("HSCAN", keys.receipts, cursor, "COUNT", CHORE_BATCH)
  for i = 1, #scan[2], 2 do
    local keep_until = cmsgpack.unpack(scan[2][i + 1])
    if keep_until < real_now then call("HDEL", keys.receipts, scan[2][i]) end
  end
  if scan[1] ~= cursor then call("HSET", keys.meta, "receipts_cursor", scan[1]) end
end

-- Returns whether work was left over, which the next call then takes up at once.
local function upkeep(caller_id)
  local silence = real_now - (tonumber(tended_at) or real_now - UPKEEP_EVERY)
  if silence >= 0 and silence < UPKEEP_EVERY then return false end
  if silence > SILENCE then extend_leases(silence) end

  local more = recover_one_worker(caller_id)
  more = expire_jobs() or more
  more = trim("finished") or more
  more = trim("failed") or more
  more = drop_one_old_group() or more
  drop_idle_lanes()
  sweep_receipts()
  stamp_format()
  call("HSET", keys.meta, "tended_at", more and real_now - UPKEEP_EVERY or real_now)
  return more
end
