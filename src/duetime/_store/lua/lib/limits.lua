-- Limits on concurrency and rate. A limited job waits in a pen, at no cost to others, and only as
-- many as could start are let into a lane. The permit itself is taken at the claim.
-- A job's limit is {name, `per` value, concurrency, starts per period, period}, with 0 for none.
-- Its bucket has a gate for each lane: {jobs let in, jobs in the pen}.
local limits = {}
local lanes, agenda = lib.lanes, lib.agenda
local MOST_LET_IN, EXPIRE_BATCH = 500, 500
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
      bucket.running, bucket.started, bucket.gates, bucket.name, bucket.numbers, bucket.wake_at =
        cmsgpack.unpack(packed)
    end
    if limit then bucket.name, bucket.numbers = limit[1], { limit[3], limit[4], limit[5] } end
    bucket.numbers = numbers_of(bucket.name, bucket.numbers)
    buckets[key] = bucket
  end
  return bucket
end

local function bucket_of(job)
  local limit = job.history.limit or job.extras.limit
  local bucket = load(limit[1] .. "\t" .. limit[2], limit)
  soon(bucket.item)
  return bucket
end

local function gate_of(bucket, lane)
  bucket.gates[lane.name] = bucket.gates[lane.name] or { 0, 0 }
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
  gate[2] = gate[2] + 1
  lanes.mark_in_use(lane)
end

-- Returns whether the job was in the pen. If not, it had been let into its lane.
function limits.withdraw(job, lane)
  local bucket = bucket_of(job)
  local gate = gate_of(bucket, lane)
  local was_held = call("ZREM", pen_of(bucket, lane), job.id) == 1
  call("ZREM", keys.blocked .. job.queue, job.id)
  if was_held then gate[2] = gate[2] - 1 else gate[1] = gate[1] - 1 end
  return was_held
end

-- For a job just taken from `lane`. Returns whether it has its permit.
function limits.acquire(job, lane)
  local bucket = bucket_of(job)
  if lane.hold == "limited" then
    local gate = gate_of(bucket, lane)
    gate[1] = gate[1] - 1
  end
  if room_in(bucket) < 1 then return false end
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
    gate[1], gate[2] = gate[1] + #ids, gate[2] - #ids
  end
  return #ids < count and gate[2] > 0 and tonumber(call("ZRANGE", pen, "0", "0", "WITHSCORES")[2])
end

function limits.feed(key)
  local bucket = load(key)
  if not bucket then return end
  local room, is_by_rate = room_in(bucket)
  local wake_at, wake_lane = math.huge, nil
  for name, gate in pairs(bucket.gates) do
    local lane, wanted = lanes.get(name), math.min(room, MOST_LET_IN) - gate[1]
    local next_chance = gate[2] > 0 and wanted > 0 and let_in(bucket, lane, gate, wanted)
      or (gate[2] > 0 and is_by_rate and bucket.started > 0 and bucket.frees_at)
    if next_chance and next_chance < wake_at then wake_at, wake_lane = next_chance, lane end
    if gate[1] <= 0 and gate[2] <= 0 then bucket.gates[name] = nil end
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

on_commit(function()
  for key, bucket in pairs(buckets) do
    if bucket.new_starts > 0 then
      call("RPUSH", keys.starts .. key, cmsgpack.pack(now, bucket.new_starts))
    end
    if bucket.running > 0 or bucket.started > 0 or next(bucket.gates) then
      local packed = cmsgpack.pack(
        bucket.running, bucket.started, bucket.gates, bucket.name, bucket.numbers, bucket.wake_at
      )
      call("HSET", keys.buckets, key, packed)
    else
      call("HDEL", keys.buckets, key)
    end
  end
end)

return limits
