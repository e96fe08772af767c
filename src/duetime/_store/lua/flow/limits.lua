--- Limits on concurrency and rate. A limited job is held outside its lane, at no cost to others.
--- Lanes stand in line at their bucket, which admits only as many jobs as could start. The permit
--- itself is taken at the claim, so a limit is exact whatever was admitted.
---
--- A lane may have no worker, and then its admitted jobs must hold up no other lane. So permits are
--- reserved only for a lane that a worker has come to, and only for a moment.
local agenda = require("runtime.agenda")
local backlogs = require("flow.backlogs")
local buckets = require("flow.buckets")
local collections = require("runtime.collections")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local transaction = require("runtime.transaction")
local turns = require("runtime.turns")
local values = require("flow.values")

local call = redis.call

---@class Limits
local limits = {}

local MOST_ADMITTED, REVIEW_BATCH = 500, 100
local RESERVED_FOR = 50

---@param job Job
---@param lane Lane
local function place_of(job, lane) return job.limit.per and lane.name .. "\n" or lane.name end

---@return Lane
local function lane_at(tx, place) return lanes.get(tx, (string.match(place, "^[^\n]*"))) end

---@param bucket Bucket
local function backlog_at(tx, bucket, place) return backlogs.load(tx, bucket.key .. "\t" .. place) end

---@param bucket Bucket
local function note_change(tx, bucket)
  if not bucket.has_changed then agenda.soon(tx, agenda.item("limit", bucket.key)) end
  bucket.has_changed = true
end

---@param tx Transaction
---@param job Job
---@return Bucket
local function bucket_of(tx, job)
  local limit = job.limit --[[@as Limit]]
  local bucket = buckets.load(tx, limit.name .. "\t" .. limit.value, limit) --[[@as Bucket]]
  note_change(tx, bucket)
  return bucket
end

--- The bucket of the job's value, if it has two limits. Mostly nothing stands in its own line.
---@param job Job
---@return Bucket?
local function second_bucket_of(tx, job)
  local bucket = job.limit.per and values.bucket(tx, job.limit.per)
  if bucket and (bucket.starts > 0 or bucket.in_line > 0) then note_change(tx, bucket) end
  return bucket
end

local function go_to_back_of_line(tx, bucket, backlog, place)
  local rank = turns.last_rank(tx, lane_at(tx, place).priority)
  call("ZADD", tx.keys.line .. bucket.key, rank, place)
  if not backlog.is_in_line then bucket.in_line = bucket.in_line + 1 end
  backlog.is_in_line = true
end

local function join_line(tx, bucket, backlog, place)
  if not backlog.is_in_line then go_to_back_of_line(tx, bucket, backlog, place) end
end

local function leave_line(tx, bucket, backlog, place)
  if backlog.is_in_line then
    call("ZREM", tx.keys.line .. bucket.key, place)
    bucket.in_line, backlog.is_in_line = bucket.in_line - 1, nil
  end
end

--- The handler of a backlog that may have jobs to admit, as when its timer is up.
---@type Handler
function limits.come_due(tx, key)
  local bucket_key, place, value = string.match(key, "^([^\t]*\t[^\t]*)\t([^\n]*\n?)(.*)$")
  local bucket = buckets.load(tx, bucket_key)
  if not bucket then return nil end
  local backlog, own = backlog_at(tx, bucket, place), backlogs.load(tx, key)
  own.due_at = nil
  if own.held > 0 and (value == "" or values.place(tx, backlog, own)) then
    join_line(tx, bucket, backlog, place)
  end
  note_change(tx, bucket)
  return own.due_at
end

---@param tx Transaction
---@param job Job
---@param lane Lane
function limits.hold(tx, job, lane)
  local bucket, due, place = bucket_of(tx, job), job.history.due, place_of(job, lane)
  local backlog = backlog_at(tx, bucket, place)
  local own = job.limit.per and values.backlog(tx, backlog, job) or backlog
  local timer = own.due_at
  call("ZADD", tx.keys.held .. own.key, due, job.id)
  call("ZADD", tx.keys.blocked .. job.queue, due, job.id)
  backlog.held, bucket.waiting = backlog.held + 1, bucket.waiting + 1
  lanes.register(tx, lane)
  if own ~= backlog then
    own.held = own.held + 1
    if values.place(tx, backlog, own) then join_line(tx, bucket, backlog, place) end
  elseif due <= tx.now then
    join_line(tx, bucket, backlog, place)
  elseif due < (timer or math.huge) then
    backlogs.set_timer(tx, backlog, due)
  end
  -- So that a worker which can start the job sets its timer.
  if own.due_at and own.due_at ~= timer then lanes.wake(tx, lane) end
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
  local bucket, place = bucket_of(tx, job), place_of(job, lane)
  local backlog = backlog_at(tx, bucket, place)
  local own = job.limit.per and values.backlog(tx, backlog, job) or backlog
  local was_held = not job.taken_from and call("ZREM", tx.keys.held .. own.key, job.id) == 1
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

  if own ~= backlog then
    local count = was_held and "held" or "admitted"
    own[count] = own[count] - 1
    -- The claim of its last admitted job is soon enough.
    if not job.taken_from or own.admitted == 0 then values.place(tx, backlog, own) end
  end

  if backlog.held == 0 then
    leave_line(tx, bucket, backlog, place)
    backlogs.set_timer(tx, backlog, nil)
  elseif not was_held then
    join_line(tx, bucket, backlog, place)
  end
  return was_held
end

--- Returns whether the job has got its permit. With two limits it gets both or neither.
---@param tx Transaction
---@param job Job
function limits.acquire(tx, job)
  local second = second_bucket_of(tx, job)
  if second and buckets.room(tx, second) < 1 then return false end
  local first = bucket_of(tx, job)
  if buckets.room(tx, first) < 1 then return false end
  buckets.take_permit(first)
  if second then buckets.take_permit(second) end
  return true
end

local function free_permit(tx, bucket)
  bucket.running = bucket.running - 1
  if bucket.is_awaited then values.announce_permit(tx, bucket) end
end

---@param tx Transaction
---@param job Job
function limits.give_back(tx, job)
  free_permit(tx, bucket_of(tx, job))
  if job.limit.per then free_permit(tx, second_bucket_of(tx, job)) end
end

local function reserve(tx, bucket, backlog, count)
  if bucket.reserved == 0 then bucket.reserved_until = tx.now + RESERVED_FOR end
  bucket.reserved, backlog.reserved = bucket.reserved + count, backlog.reserved + count
  backlog.reserved_until = bucket.reserved_until
end

--- Gives a lane its turn, and returns how many jobs it admitted.
---@param tx Transaction
---@param bucket Bucket
---@param place string
---@param room number Permits that are free and not reserved.
local function admit_to_lane(tx, bucket, place, room)
  local backlog, lane = backlog_at(tx, bucket, place), lane_at(tx, place)
  if backlog.reserved > 0 and not has_reservation(tx, bucket, backlog) then
    backlog.reserved, backlog.is_served = 0, nil
  end
  local key, unreserved = tx.keys.held .. backlog.key, backlog.admitted - backlog.reserved
  local wanted = math.min(room - unreserved, MOST_ADMITTED - backlog.admitted)
  local is_by_value, ids, has_more = place ~= lane.name, {}, false
  if is_by_value then
    ids, has_more = values.take(tx, backlog, wanted, room)
  elseif wanted > 0 then
    ids = collections.pop_scored_up_to(key, tx.now, wanted)
  end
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
  if (is_reserved and count == wanted or has_more) and backlog.held > 0 then
    go_to_back_of_line(tx, bucket, backlog, place)
  else
    leave_line(tx, bucket, backlog, place)
  end
  if not is_by_value and (backlog.held == 0 or count < wanted) then
    backlogs.set_timer(tx, backlog, backlog.held > 0 and collections.first_score(key) or nil)
  end
  return count
end

--- Serves the head of the line or, when it is due its share, a lane of a lower priority.
local function admit_next(tx, bucket, room)
  local line = tx.keys.line .. bucket.key
  local head = unpack(call("ZRANGE", line, "0", "0"))
  local earned = math.floor(bucket.passed_over / turns.PASSES_PER_AGED_JOB)
  if earned > 0 then
    local place = bucket.in_line > 1 and turns.longest_passed_over(line, lane_at(tx, head).priority)
    bucket.passed_over = 0
    if place then return admit_to_lane(tx, bucket, place, math.min(room, earned)) end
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
