--- Limits on concurrency and rate. A limited job is held outside its lane, at no cost to others.
--- Lanes stand in line at their bucket, which admits only as many jobs as could start. The permit
--- itself is taken at the claim, so a limit is exact whatever was admitted.
---
--- A lane may have no worker, and then its admitted jobs must hold up no other lane. So permits are
--- reserved only for a lane that a worker has come to, and only for a moment.
local agenda = require("runtime.agenda")
local buckets = require("flow.buckets")
local collections = require("runtime.collections")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local transaction = require("runtime.transaction")
local turns = require("runtime.turns")

local call = redis.call

---@class Limits
local limits = {}

local MOST_ADMITTED, REVIEW_BATCH = 500, 100
local RESERVED_FOR = 50

---@class Backlog The jobs of one bucket in one lane.
---@field key string
---@field held integer
---@field admitted integer
---@field reserved integer Of the admitted. It counts while `reserved_until` equals the bucket's.
---@field reserved_until? integer
---@field is_served? boolean A worker has come to its lane, and has let no reservation lapse since.
---@field is_in_line? boolean
---@field due_at? integer When its first held job is due, if the agenda has that.

local function save(tx, loaded)
  for key, backlog in pairs(loaded) do
    if backlog.held > 0 or backlog.admitted > 0 then
      backlog.key = nil
      call("HSET", tx.keys.backlogs, key, cmsgpack.pack(backlog))
    else
      call("HDEL", tx.keys.backlogs, key)
    end
  end
end

---@param tx Transaction
---@param bucket Bucket
---@param lane_name string
---@return Backlog
local function backlog_of(tx, bucket, lane_name)
  local loaded = tx.caches.backlogs or transaction.cache(tx, "backlogs", save)
  local key = bucket.key .. "\t" .. lane_name
  if not loaded[key] then
    local packed = call("HGET", tx.keys.backlogs, key)
    loaded[key] = packed and cmsgpack.unpack(packed) or { held = 0, admitted = 0, reserved = 0 }
    loaded[key].key = key
  end
  return loaded[key]
end

---@param tx Transaction
---@param job Job
---@return Bucket
local function bucket_of(tx, job)
  local limit = job.limit --[[@as Limit]]
  local key = limit.name .. "\t" .. limit.value
  local bucket = buckets.load(tx, key, limit) --[[@as Bucket]]
  if not bucket.has_changed then agenda.soon(tx, agenda.item("limit", key)) end
  bucket.has_changed = true
  return bucket
end

local function go_to_back_of_line(tx, bucket, backlog, lane)
  call("ZADD", tx.keys.line .. bucket.key, turns.last_rank(tx, lane.priority), lane.name)
  if not backlog.is_in_line then bucket.in_line = bucket.in_line + 1 end
  backlog.is_in_line = true
end

local function join_line(tx, bucket, backlog, lane)
  if not backlog.is_in_line then go_to_back_of_line(tx, bucket, backlog, lane) end
end

local function leave_line(tx, bucket, backlog, lane)
  if backlog.is_in_line then
    call("ZREM", tx.keys.line .. bucket.key, lane.name)
    bucket.in_line, backlog.is_in_line = bucket.in_line - 1, nil
  end
end

--- Has the lane join the line at `due_at`. Nil calls that off.
local function set_timer(tx, backlog, due_at)
  if due_at ~= backlog.due_at then
    backlog.due_at = due_at
    agenda.schedule(tx, agenda.item("backlog", backlog.key), due_at)
  end
end

--- The handler of a backlog that may have jobs to admit, as when that timer is up.
---@type Handler
function limits.come_due(tx, key)
  local bucket_key, lane_name = string.match(key, "^([^\t]*\t[^\t]*)\t(.*)$")
  local bucket = buckets.load(tx, bucket_key)
  if not bucket then return nil end
  local backlog = backlog_of(tx, bucket, lane_name)
  backlog.due_at = nil
  if backlog.held > 0 then join_line(tx, bucket, backlog, lanes.get(tx, lane_name)) end
  agenda.soon(tx, agenda.item("limit", bucket_key))
end

---@param tx Transaction
---@param job Job
---@param lane Lane
function limits.hold(tx, job, lane)
  local bucket, due = bucket_of(tx, job), job.history.due
  local backlog = backlog_of(tx, bucket, lane.name)
  call("ZADD", tx.keys.held .. backlog.key, due, job.id)
  call("ZADD", tx.keys.blocked .. job.queue, due, job.id)
  backlog.held, bucket.waiting = backlog.held + 1, bucket.waiting + 1
  lanes.register(tx, lane)
  if due <= tx.now then
    join_line(tx, bucket, backlog, lane)
  elseif due < (backlog.due_at or math.huge) then
    set_timer(tx, backlog, due)
    lanes.wake(tx, lane) -- so that a worker which can start the job sets its timer
  end
end

---@param bucket Bucket
---@param backlog Backlog
local function has_reservation(tx, bucket, backlog)
  return backlog.reserved > 0
    and backlog.reserved_until == bucket.reserved_until
    and bucket.reserved_until > tx.now
end

--- Stops counting the job as waiting. One that had been admitted is the caller's to remove from
--- its lane.
---@param tx Transaction
---@param job Job
---@param lane Lane
---@return boolean was_held
function limits.withdraw(tx, job, lane)
  local bucket = bucket_of(tx, job)
  local backlog = backlog_of(tx, bucket, lane.name)
  local was_held = not job.taken_from and call("ZREM", tx.keys.held .. backlog.key, job.id) == 1
  bucket.waiting = bucket.waiting - 1
  if was_held then
    call("ZREM", tx.keys.blocked .. job.queue, job.id)
    backlog.held = backlog.held - 1
  else
    backlog.admitted = backlog.admitted - 1
    if has_reservation(tx, bucket, backlog) then
      backlog.reserved, bucket.reserved = backlog.reserved - 1, bucket.reserved - 1
    elseif job.taken_from then
      backlog.reserved = 0
    end
    if job.taken_from then backlog.is_served = true end
  end

  if backlog.held == 0 then
    leave_line(tx, bucket, backlog, lane)
    set_timer(tx, backlog, nil)
  elseif not was_held then
    join_line(tx, bucket, backlog, lane)
  end
  return was_held
end

--- Returns whether the job has got its permit.
---@param tx Transaction
---@param job Job
function limits.acquire(tx, job) return buckets.take_permit(tx, bucket_of(tx, job)) end

---@param tx Transaction
---@param job Job
function limits.give_back(tx, job)
  local bucket = bucket_of(tx, job)
  bucket.running = bucket.running - 1
end

local function reserve(tx, bucket, backlog, count)
  if bucket.reserved == 0 then bucket.reserved_until = tx.now + RESERVED_FOR end
  bucket.reserved, backlog.reserved = bucket.reserved + count, backlog.reserved + count
  backlog.reserved_until = bucket.reserved_until
end

--- Gives a lane its turn, and returns how many jobs it admitted.
---@param tx Transaction
---@param bucket Bucket
---@param lane Lane
---@param room number Permits that are free and not reserved.
local function admit_to_lane(tx, bucket, lane, room)
  local backlog = backlog_of(tx, bucket, lane.name)
  if backlog.reserved > 0 and not has_reservation(tx, bucket, backlog) then
    backlog.reserved, backlog.is_served = 0, nil
  end
  local key, unreserved = tx.keys.held .. backlog.key, backlog.admitted - backlog.reserved
  local wanted = math.min(room - unreserved, MOST_ADMITTED - backlog.admitted)
  local ids = wanted > 0 and collections.pop_scored_up_to(key, tx.now, wanted) or {}
  local count = #ids
  local is_reserved = count > 0 and backlog.is_served and not lanes.is_paused(tx, lane.queue)
  if count > 0 then
    call("ZREM", tx.keys.blocked .. lane.queue, unpack(ids))
    ready.add(tx, lane, ids)
    backlog.admitted, backlog.held = backlog.admitted + count, backlog.held - count
    if is_reserved then reserve(tx, bucket, backlog, count) end
  end
  transaction.spend(tx, 1 + count / 10)

  -- A lane that leaves the line with jobs admitted comes back when one of them is taken.
  if is_reserved and count == wanted and backlog.held > 0 then
    go_to_back_of_line(tx, bucket, backlog, lane)
  else
    leave_line(tx, bucket, backlog, lane)
  end
  if backlog.held == 0 or count < wanted then
    set_timer(tx, backlog, backlog.held > 0 and collections.first_score(key) or nil)
  end
  return count
end

--- Serves the head of the line or, when it is due its share, a lane of a lower priority.
local function admit_next(tx, bucket, room)
  local line = tx.keys.line .. bucket.key
  local head = lanes.get(tx, unpack(call("ZRANGE", line, "0", "0")))
  local earned = math.floor(bucket.passed_over / turns.PASSES_PER_AGED_JOB)
  if earned > 0 then
    local name = bucket.in_line > 1 and turns.longest_passed_over(line, head.priority)
    bucket.passed_over = 0
    if name then return admit_to_lane(tx, bucket, lanes.get(tx, name), math.min(room, earned)) end
  end
  bucket.passed_over = bucket.passed_over + admit_to_lane(tx, bucket, head, room)
end

--- The handler of a bucket that has changed: admits jobs while there are permits for them.
---@type Handler
function limits.admit(tx, key)
  local bucket = buckets.load(tx, key)
  if not bucket then return nil end
  bucket.has_changed = nil
  local room, is_by_rate = buckets.room(tx, bucket)
  if bucket.reserved_until <= tx.now then bucket.reserved = 0 end
  while bucket.in_line > 0 and room > bucket.reserved do
    admit_next(tx, bucket, room - bucket.reserved)
    if tx.steps_left <= 0 then return tx.now end
  end

  local due_at = math.huge
  if bucket.in_line > 0 and room > 0 then due_at = bucket.reserved_until end
  if bucket.started > 0 then
    -- A bucket that nothing waits for comes up once more, to be forgotten.
    local is_awaited = bucket.in_line > 0 and is_by_rate
    local opens_at = buckets.forget_old_starts(tx, bucket)
    due_at = math.min(due_at, is_awaited and opens_at or tx.now + buckets.period(tx, bucket) + 1)
  end
  return due_at < math.huge and due_at or nil
end

local REVIEW = agenda.item("limits", "all")

--- Stores a limit that a worker declares. If its numbers are new, every backlog looks again.
---@param tx Transaction
---@param limit Limit
function limits.declare(tx, limit)
  if buckets.declare(tx, limit) then agenda.start_steps(tx, REVIEW, {}) end
end

---@type Handler
function limits.review(tx)
  return agenda.step(tx, REVIEW, function(cursor)
    local found
    found, cursor.scan = collections.scan("HSCAN", tx.keys.backlogs, cursor.scan, REVIEW_BATCH)
    for key in collections.pairs(found) do
      agenda.soon(tx, agenda.item("backlog", key))
    end
    return cursor.scan and tx.now
  end)
end

return limits
