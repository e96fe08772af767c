-- Limits on concurrency and rate. A limited job waits in a pen, at no cost to others, and only as
-- many as could start are let into a lane. The permit itself is taken at the claim; a
-- suspect takes it earlier, and holds it while its process starts.
-- A job's limit is {name, `per` value, concurrency, starts per period, period}, with 0 for none.
-- Its bucket has a gate for each lane.
-- Each lane gets in as many as could start, since some may have no worker. One whose jobs lose the
-- race for permits earns credit, and is then owed some: the others stand back for a moment.
local limits = {}
local lanes, agenda = lib.lanes, lib.agenda
local MOST_LET_IN, EXPIRE_BATCH, SWEEP_BATCH = 500, 500, 100
local CREDIT_PER_PERMIT, OWED_FOR = 15, 50
local LET_IN, HELD, CREDIT, SERVED_AT, OWED_UNTIL = 1, 2, 3, 4, 5 -- the fields of a gate
local buckets, declared = {}, {}

local function numbers_of(name, fallback)
  if declared[name] == nil then
    local stored = call("HGET", keys.limits, name)
    declared[name] = stored and cmsgpack.unpack(stored)
  end
  return declared[name] or fallback
end

local function load(key, limit)
  local bucket = buckets[key]
  if not bucket then
    local packed = call("HGET", keys.buckets, key)
    if not (packed or limit) then return nil end
    bucket = { key = key, item = "limit\t" .. key, new_starts = 0, running = 0, started = 0, gates = {} }
    if packed then
      bucket.running, bucket.started, bucket.gates, bucket.name, bucket.numbers, bucket.wake_at,
        bucket.last_priority =
        cmsgpack.unpack(packed)
    end
    if limit then bucket.name, bucket.numbers = limit[1], { limit[3], limit[4], limit[5] } end
    bucket.numbers = numbers_of(bucket.name, bucket.numbers)
    buckets[key] = bucket
  end
  return bucket
end

local function bucket_of(job)
  local limit = lib.jobs.limit_of(job)
  local bucket = load(limit[1] .. "\t" .. limit[2], limit)
  soon(bucket.item)
  return bucket
end

local function gate_of(bucket, lane)
  bucket.gates[lane.name] = bucket.gates[lane.name] or { 0, 0, 0, 0 }
  return bucket.gates[lane.name]
end

local function pen_of(bucket, lane)
  return keys.pen .. bucket.key .. "\t" .. lane.name
end

-- A job starts a moment after its claim. The margin keeps uneven moments from squeezing the
-- starts of two periods into one.
local function period_of(bucket)
  local period = bucket.numbers[3]
  return test_clock and period or period + math.min(math.ceil(period / 50), 20)
end

-- Forgets starts that have left the period, and notes when the next one does.
local function expire_starts(bucket)
  if bucket.frees_at then return end
  bucket.frees_at = now + period_of(bucket)
  for _ = 1, bucket.started > 0 and EXPIRE_BATCH or 0 do
    local oldest = call("LINDEX", keys.starts .. bucket.key, "0")
    if not oldest then break end
    local at, count = cmsgpack.unpack(oldest)
    bucket.frees_at = at + period_of(bucket)
    if bucket.frees_at > now then return end
    call("LPOP", keys.starts .. bucket.key)
    bucket.started = bucket.started - count
  end
  if bucket.started == 0 then bucket.frees_at = now + period_of(bucket) end
end

-- Returns how many more jobs may start, and whether it is the rate that says so.
local function room_in(bucket)
  local concurrency, rate = bucket.numbers[1], bucket.numbers[2]
  expire_starts(bucket)
  local by_concurrency = concurrency > 0 and concurrency - bucket.running or math.huge
  local by_rate = rate > 0 and rate - bucket.started or math.huge
  return math.min(by_concurrency, by_rate), by_rate <= by_concurrency
end

-- hold: -> waiting, or scheduled if it is not due yet
function limits.hold(job, lane)
  local bucket = bucket_of(job)
  local gate = gate_of(bucket, lane)
  call("ZADD", pen_of(bucket, lane), job.history.due, job.id)
  call("ZADD", keys.blocked .. job.queue, job.history.due, job.id)
  gate[HELD] = gate[HELD] + 1
  lanes.mark_in_use(lane)
end

-- Returns whether the job was in the pen. If not, it had been let into its lane.
function limits.withdraw(job, lane)
  local bucket = bucket_of(job)
  local gate = gate_of(bucket, lane)
  local was_held = call("ZREM", pen_of(bucket, lane), job.id) == 1
  call("ZREM", keys.blocked .. job.queue, job.id)
  if was_held then gate[HELD] = gate[HELD] - 1 else gate[LET_IN] = gate[LET_IN] - 1 end
  return was_held
end

-- For a job just taken from `lane`. Returns whether it has its permit.
function limits.acquire(job, lane)
  local bucket = bucket_of(job)
  local gate = lane.hold == "limited" and gate_of(bucket, lane) or { 1, 0, 0 }
  gate[LET_IN] = gate[LET_IN] - 1
  if room_in(bucket) < 1 then
    -- Losing to an equal earns a whole turn, and losing 15 times to a higher priority one permit.
    local is_equal = lane.priority >= (bucket.last_priority or -math.huge)
    gate[CREDIT] = is_equal and CREDIT_PER_PERMIT * MOST_LET_IN or gate[CREDIT] + 1
    return false
  end
  gate[CREDIT], gate[SERVED_AT], gate[OWED_UNTIL] = 0, real_us, nil
  bucket.last_priority = lane.priority
  bucket.running = bucket.running + 1
  if bucket.numbers[2] > 0 then
    bucket.started, bucket.new_starts = bucket.started + 1, bucket.new_starts + 1
  end
  return true
end

function limits.give_back(job)
  local bucket = bucket_of(job)
  bucket.running = bucket.running - 1
end

-- Lets up to `count` due jobs in. Returns when the pen's next job is due, if more were wanted.
local function let_in(bucket, lane, gate, count)
  local pen = pen_of(bucket, lane)
  local ids = call("ZRANGEBYSCORE", pen, "-inf", now, "LIMIT", "0", count)
  if #ids > 0 then
    call("ZREMRANGEBYRANK", pen, "0", #ids - 1)
    call("ZREM", keys.blocked .. lane.queue, unpack(ids))
    lanes.make_ready(lane, ids)
    gate[LET_IN], gate[HELD] = gate[LET_IN] + #ids, gate[HELD] - #ids
    agenda.spend(#ids / 5)
  end
  return #ids < count and gate[HELD] > 0 and first_score(pen)
end

-- Of the gates that are owed permits, returns the one served least recently, and how many of `room`.
local function find_owed(bucket, room)
  local owed
  for _, gate in pairs(bucket.gates) do
    local has_not_come = gate[OWED_UNTIL] and gate[OWED_UNTIL] <= now
    if has_not_come then gate[CREDIT], gate[OWED_UNTIL] = 0, nil end
    if gate[CREDIT] >= CREDIT_PER_PERMIT and (not owed or gate[SERVED_AT] < owed[SERVED_AT]) then owed = gate end
  end
  if not owed or room < 1 then return nil, 0 end
  owed[OWED_UNTIL] = owed[OWED_UNTIL] or now + OWED_FOR
  return owed, math.min(room, math.floor(owed[CREDIT] / CREDIT_PER_PERMIT))
end

function limits.feed(key)
  local bucket = load(key)
  if not bucket then return end
  local room, is_by_rate = room_in(bucket)
  local owed, reserved = find_owed(bucket, room)
  local wake_at, wake_lane = math.huge, nil
  for name, gate in pairs(bucket.gates) do
    local lane = lanes.get(name)
    local wanted = math.min(not owed and room or gate == owed and reserved or 0, MOST_LET_IN) - gate[LET_IN]
    if owed and gate ~= owed and owed[OWED_UNTIL] < wake_at then wake_at, wake_lane = owed[OWED_UNTIL], lane end
    local next_chance = gate[HELD] > 0 and wanted > 0 and let_in(bucket, lane, gate, wanted)
      or (gate[HELD] > 0 and is_by_rate and bucket.started > 0 and bucket.frees_at)
    if next_chance and next_chance < wake_at then wake_at, wake_lane = next_chance, lane end
    if gate[LET_IN] <= 0 and gate[HELD] <= 0 then bucket.gates[name] = nil end
  end

  local was_to_wake = bucket.wake_at
  if wake_lane then
    if wake_at < (was_to_wake or math.huge) then lanes.wake(wake_lane) end -- to set a timer
  elseif bucket.started > 0 then -- to be forgotten, once its starts no longer count
    wake_at = (was_to_wake or now) > now and was_to_wake or now + period_of(bucket)
  end
  bucket.wake_at = wake_at < math.huge and wake_at or nil
  if bucket.wake_at then agenda.at(bucket.item, wake_at) elseif was_to_wake then agenda.drop(bucket.item) end
end

-- A limit's numbers have changed, so every bucket looks again, a batch at a time.
function limits.sweep(cursor)
  local scan = call("HSCAN", keys.buckets, cursor, "COUNT", SWEEP_BATCH)
  for i = 1, #scan[2], 2 do
    soon("limit\t" .. scan[2][i])
  end
  if scan[1] ~= "0" then agenda.at("limits\t" .. scan[1], now) end
end

on_commit(function()
  for key, bucket in pairs(buckets) do
    if bucket.new_starts > 0 then
      call("RPUSH", keys.starts .. key, cmsgpack.pack(now, bucket.new_starts))
    end
    if bucket.running > 0 or bucket.started > 0 or next(bucket.gates) then
      local packed = cmsgpack.pack(
        bucket.running, bucket.started, bucket.gates, bucket.name, bucket.numbers, bucket.wake_at,
        bucket.last_priority
      )
      call("HSET", keys.buckets, key, packed)
    else
      call("HDEL", keys.buckets, key)
    end
  end
end)

return limits
