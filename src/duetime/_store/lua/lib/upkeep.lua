-- Chores that any worker or producer does in passing, each in a bounded batch.
local upkeep = {}
local SILENCE = 700 -- longer than an idle worker's poll
local MOST_SPARED = 5 -- times in a row, or a dead worker could keep its jobs for ever
local LANE_IDLE = 5000
local GROUP_AGE = 30 * 24 * 3600 * 1000
local BATCH = 100

local function first_scored_by(key, time_ms, limit)
  return call("ZRANGEBYSCORE", key, "-inf", string.format("%d", time_ms), "LIMIT", "0", limit)
end

-- Nobody has called for a while, so the server was out of reach or its clock jumped. Each worker
-- that could have lost its lease that way gets a full one to report back.
local function extend_leases(silence)
  for _, worker in ipairs(lib.workers.all()) do
    if silence >= worker.lease / 2 and call("HINCRBY", worker.key, "spared", 1) <= MOST_SPARED then
      call("ZADD", keys.leases, "GT", real_now + worker.lease, worker.id)
    end
  end
end

-- The server's clock has stepped back, which must not let the dead keep their jobs that long.
local function shorten_leases()
  for _, worker in ipairs(lib.workers.all()) do
    call("ZADD", keys.leases, "LT", real_now + worker.lease, worker.id)
  end
end

-- The caller is alive, whatever its lease says.
local function recover_one_worker(caller_id)
  local lapsed = first_scored_by(keys.leases, real_now, 2)
  local id = lapsed[lapsed[1] == caller_id and 2 or 1]
  if not id then return false end
  local worker = lib.workers.load(id)
  if worker then
    lib.recovery.dismiss(worker, { "WorkerLost", "the lease of worker " .. id .. " ran out", "" })
  else
    call("ZREM", keys.leases, id)
  end
  return true
end

local function expire_jobs()
  local ids = first_scored_by(keys.expiries, now - 1, BATCH)
  for _, id in ipairs(ids) do
    local job = lib.jobs.load(id)
    if not (job and lib.control.expire_if_overdue(job)) then call("ZREM", keys.expiries, id) end
  end
  return #ids == BATCH
end

local function drop_idle_lanes()
  local lanes = lib.lanes
  for _, name in ipairs(first_scored_by(keys.lanes, real_now - LANE_IDLE, BATCH)) do
    local lane = lanes.get(name)
    if lanes.count_ready(lane) > 0 or call("EXISTS", lane.due, keys.blocked .. lane.queue) > 0 then
      lanes.mark_in_use(lane)
    else
      local bell = lanes.bell(lane.is_backfill, lane.queue)
      lanes.unlist(lane)
      call("UNLINK", lane.ready, keys.void .. name, keys.retrying .. name, bell)
      call("ZREM", keys.due_lanes, name)
      call("ZREM", keys.lanes, name)
    end
  end
end

local function drop_one_old_group()
  local id = first_scored_by(keys.ended_groups, now - GROUP_AGE, 1)[1]
  return id and lib.groups.drop(id)
end

local function drop_old_pages()
  local names = first_scored_by(keys.page_expiries, real_now, BATCH)
  if #names > 0 then
    call("HDEL", keys.pages, unpack(names))
    call("ZREM", keys.page_expiries, unpack(names))
  end
  return #names == BATCH
end

-- Returns whether work was left over, which the next call then takes up at once.
function upkeep.run(caller_id)
  local silence = real_now - (tended_at or real_now)
  if silence > SILENCE then extend_leases(silence) end
  if silence < 0 then shorten_leases() end

  local more = recover_one_worker(caller_id)
  more = expire_jobs() or more
  more = lib.retention.trim("finished") or more
  more = lib.retention.trim("failed") or more
  more = lib.unique.sweep(BATCH) or more
  more = drop_one_old_group() or more
  more = drop_old_pages() or more
  drop_idle_lanes()
  lib.once.sweep(BATCH)
  stamp_format()
  call("HSET", keys.meta, "tended_at", more and real_now - 2 * UPKEEP_EVERY or real_now)
  return more
end

return upkeep
