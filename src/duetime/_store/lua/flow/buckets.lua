--- A bucket counts the permits of one limit, or of one value of its `per`.
local batches = require("runtime.batches")
local transaction = require("runtime.transaction")

local call = redis.call
local buckets = {}

local FORGET_BATCH = 200

---@class Bucket
---@field key string The limit's name, a tab, and the value.
---@field name string
---@field concurrency integer Zero for no such limit, as with `starts`.
---@field starts integer
---@field period integer
---@field running integer Permits in use.
---@field started integer Starts within the period.
---@field waiting integer Jobs that are held or admitted.
---@field in_line integer Lanes that wait for permits. flow.limits explains the next three.
---@field reserved integer
---@field reserved_until integer
---@field passed_over integer
---@field is_awaited? boolean A value waits for one of its permits: see flow.values.
---@field new_starts? integer Those of this call. This and the next two are not stored.
---@field opens_at? integer When the next start leaves the period.
---@field has_changed? boolean Its agenda item has been asked for.

--- Its fields without their names, which would cost more to read than all else that is done.
---@param b Bucket
local function pack(b)
  -- stylua: ignore
  return cmsgpack.pack(
    b.name, b.concurrency, b.starts, b.period, b.running, b.started, b.waiting, b.in_line,
    b.reserved, b.reserved_until, b.passed_over, b.is_awaited
  )
end

---@return Bucket
local function from_fields(key, name, concurrency, starts, period, running, started, waiting, ...)
  local in_line, reserved, reserved_until, passed_over, is_awaited = ...
  return {
    key = key,
    name = name,
    concurrency = concurrency,
    starts = starts,
    period = period,
    running = running or 0,
    started = started or 0,
    waiting = waiting or 0,
    in_line = in_line or 0,
    reserved = reserved or 0,
    reserved_until = reserved_until or 0,
    passed_over = passed_over or 0,
    is_awaited = is_awaited,
  }
end

local function pack_if_kept(bucket)
  return (bucket.running > 0 or bucket.started > 0 or bucket.waiting > 0) and pack(bucket) or nil
end

local function save(tx, loaded)
  for key, bucket in pairs(loaded) do
    if bucket.new_starts then
      call("RPUSH", tx.keys.starts .. key, cmsgpack.pack(tx.now, bucket.new_starts))
    end
  end
  batches.save_hash(tx, tx.keys.buckets, loaded, pack_if_kept)
end

--- Stores the numbers that a worker declares, and returns whether they are new.
---@param tx Transaction
---@param limit Limit
function buckets.declare(tx, limit)
  local packed = cmsgpack.pack({ limit.concurrency, limit.starts, limit.period })
  if call("HGET", tx.keys.limits, limit.name) == packed then return false end
  call("HSET", tx.keys.limits, limit.name, packed)
  return true
end

--- What workers declare goes before what a job brought along.
local function take_declared_numbers(tx, bucket)
  local declared = transaction.cache(tx, "declared_limits")
  if declared[bucket.name] == nil then
    local packed = call("HGET", tx.keys.limits, bucket.name)
    declared[bucket.name] = packed and cmsgpack.unpack(packed)
  end
  if declared[bucket.name] then
    bucket.concurrency, bucket.starts, bucket.period = unpack(declared[bucket.name])
  end
end

---@param tx Transaction
---@param key string
---@param limit? Limit Without it, a bucket that is not stored is nil.
---@return Bucket?
function buckets.load(tx, key, limit)
  local loaded = tx.caches.buckets or transaction.cache(tx, "buckets", save)
  if loaded[key] then return loaded[key] end
  local packed = call("HGET", tx.keys.buckets, key)
  if not (packed or limit) then return nil end
  local bucket = from_fields(key, cmsgpack.unpack(packed or ""))
  if limit then
    bucket.name, bucket.concurrency = limit.name, limit.concurrency
    bucket.starts, bucket.period = limit.starts, limit.period
  end
  take_declared_numbers(tx, bucket)
  loaded[key] = bucket
  return bucket
end

--- A job starts a moment after its claim. The margin keeps uneven moments from squeezing the
--- starts of two periods into one.
---@param tx Transaction
---@param bucket Bucket
function buckets.period(tx, bucket)
  if tx.has_test_clock then return bucket.period end
  return bucket.period + math.min(math.ceil(bucket.period / 50), 20)
end

--- Forgets the starts that have left the period, and returns when the next one does.
---@param tx Transaction
---@param bucket Bucket
---@return integer
function buckets.forget_old_starts(tx, bucket)
  if bucket.opens_at then return bucket.opens_at end
  local key, period = tx.keys.starts .. bucket.key, buckets.period(tx, bucket)
  local opens_at = tx.now + period
  for forgotten = 0, bucket.started > 0 and FORGET_BATCH or -1 do
    local oldest = call("LINDEX", key, "0")
    if not oldest then break end
    local at, count = cmsgpack.unpack(oldest)
    if at + period > tx.now or forgotten == FORGET_BATCH then
      -- What is left of a full batch waits a millisecond, since this call does no more of it.
      opens_at = math.max(at + period, tx.now + 1)
      break
    end
    call("LPOP", key)
    bucket.started = bucket.started - count
    transaction.spend(tx, 0.1)
  end
  bucket.opens_at = opens_at
  return opens_at
end

---@param tx Transaction
---@param bucket Bucket
---@return number room How many more jobs may start.
---@return boolean is_by_rate Whether it is the rate that says so.
function buckets.room(tx, bucket)
  if bucket.started > 0 then buckets.forget_old_starts(tx, bucket) end
  local by_concurrency = bucket.concurrency > 0 and bucket.concurrency - bucket.running or math.huge
  local by_rate = bucket.starts > 0 and bucket.starts - bucket.started or math.huge
  if by_rate <= by_concurrency then return by_rate, true end
  return by_concurrency, false
end

--- The caller has seen that there is room.
---@param bucket Bucket
function buckets.take_permit(bucket)
  bucket.running = bucket.running + 1
  if bucket.starts > 0 then
    bucket.started, bucket.new_starts = bucket.started + 1, (bucket.new_starts or 0) + 1
  end
end

return buckets
