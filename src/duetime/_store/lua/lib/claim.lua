-- claim: ready -> running
-- include: promote ranking finish workers
local GROUP = "executors"
local CLAIMS_PER_AGED = 15 -- after so many have passed a lane over, one goes to it
local LANES_PER_ROUND = 8 -- equal lanes share a claim; more would make their batches tiny

local function read_stream(lane, count)
  local read = { "XREADGROUP", "GROUP", GROUP, "any", "COUNT", count, "NOACK", "STREAMS", lane.ready, ">" }
  local reply = redis.pcall(unpack(read))
  if reply and reply.err then -- the lane's first read
    call("XGROUP", "CREATE", lane.ready, GROUP, "0")
    reply = call(unpack(read))
  end
  local entries, ids = reply and reply[1][2] or {}, {}
  for i = 1, #entries do
    ids[i] = entries[i][2][2]
  end
  return ids
end

local function skip_void(lane, ids)
  local void = keys.void .. lane.name
  if #ids == 0 or call("EXISTS", void) == 0 then return ids end
  local function unmark(field)
    if call("HINCRBY", void, field, -1) == 0 then call("HDEL", void, field) end
  end
  local kept = {}
  for _, id in ipairs(ids) do
    if call("HEXISTS", void, id) == 1 then
      unmark(id)
      unmark("all")
    else
      kept[#kept + 1] = id
    end
  end
  return kept
end

-- Removes up to `count` ids from the head of a lane.
local function take(lane, count)
  local length = call("XLEN", lane.ready)
  local overdue = length <= count and is_overdue(lane)
  if overdue then length = length + promote_lane(lane, count + 1) end
  local ids = length > 0 and read_stream(lane, count) or {}
  local left = #ids < count and 0 or length - #ids
  if length > 0 then call("XTRIM", lane.ready, "MAXLEN", left) end
  lane.is_drained = left == 0
  if lane.is_drained then mark_drained(lane) end
  return skip_void(lane, ids)
end

-- Returns false if the job has expired instead.
local function start(job, lane)
  if job.history.failures > 0 then call("SREM", keys.retrying .. lane.name, job.id) end
  if job.extras.expires and not job.started then
    call("ZREM", keys.expiries, job.id)
    if now > job.history.due + job.extras.expires then
      finish_job(job, "expired")
      return false
    end
  end
  return true
end

-- What an exchange hands to its worker. `states` has an entry for jobs that have one, and
-- `damaged` lists ids whose record is gone.
local function new_batch()
  return { ids = {}, records = {}, states = {}, damaged = {}, aged = {} }
end

-- With a `lane`, the jobs are started from it; without, the worker holds them already.
local function add_to_batch(batch, ids, lane)
  if #ids == 0 then return end
  local records = call("HMGET", keys.jobs, unpack(ids))
  local states = call("HMGET", keys.states, unpack(ids))
  local count, byte = #batch.ids, string.byte
  for i = 1, #ids do
    local id, record, state = ids[i], records[i], states[i]
    if not record then
      batch.damaged[#batch.damaged + 1] = id
    elseif
      not lane
      or (not state and byte(record, EXTRAS_AT) == NIL_BYTE)
      or start(parse_job(id, record, state), lane)
    then
      count = count + 1
      batch.ids[count], batch.records[count] = id, record
      if state then batch.states[#batch.states + 1] = cmsgpack.pack(id) .. state end
    end
  end
end

local function room_for(lane, room)
  if lane.is_drained then return 0 end
  return lane.is_backfill and math.min(room.free, room.backfill) or room.free
end

-- Returns how many jobs it claimed.
local function claim_from(worker, lane, count, room, batch)
  local before = #batch.ids
  add_to_batch(batch, take(lane, count), lane)
  local claimed = #batch.ids - before
  if claimed > 0 then
    local fields, claim, ids = {}, pack_claim(lane.queue), batch.ids
    for i = 1, claimed do
      fields[2 * i - 1], fields[2 * i] = ids[before + i], claim
    end
    call("HSET", worker.claims, unpack(fields))
  end
  -- Skipped entries use up room too, which bounds the script; the worker is told to come again.
  local used = lane.is_drained and claimed or count
  room.free = room.free - used
  if lane.is_backfill then room.backfill = room.backfill - used end
  if room.is_contested and not lane.is_drained then take_turn(lane) end
  return claimed
end

-- Serves lanes[from..to], which have one priority, in turns.
local function claim_from_equals(worker, lanes, from, to, room, batch)
  local share = math.ceil(room.free / math.min(to - from + 1, LANES_PER_ROUND))
  repeat
    local served = false
    for i = from, to do
      local count = math.min(share, room_for(lanes[i], room))
      if count > 0 then
        claim_from(worker, lanes[i], count, room, batch)
        served = true
      end
    end
  until not served
end

local function claim_aged(worker, lanes, has_others, room, batch)
  local lane = longest_passed_over(worker, lanes, has_others, room.backfill > 0)
  if not lane then
    worker.passed_over = 0
    return
  end
  local earned = math.floor(worker.passed_over / CLAIMS_PER_AGED)
  local count = math.min(earned, room.aged, room_for(lane, room))
  local claimed = claim_from(worker, lane, count, room, batch)
  batch.aged = { unpack(batch.ids, #batch.ids - claimed + 1) }
  worker.passed_over = worker.passed_over % CLAIMS_PER_AGED
end

-- `room` has the worker's `free` slots, and how many of them may go to `backfill` runs and to
-- `aged` jobs. Returns whether live jobs are left, whether backfill runs are, and whether suspects.
local function claim(worker, room, batch)
  local lanes, has_others, has_suspects = ready_lanes(worker)
  room.is_contested = #lanes > 1 or worker.queues
  if #lanes > 1 and room.free > 0 and room.aged > 0 and worker.passed_over >= CLAIMS_PER_AGED then
    claim_aged(worker, lanes, has_others, room, batch)
  end

  local before, from = #batch.ids, 1
  for to = 1, #lanes do
    if to == #lanes or lanes[to + 1].priority ~= lanes[from].priority then
      claim_from_equals(worker, lanes, from, to, room, batch)
      from = to + 1
    end
  end

  local last = lanes[#lanes]
  local live_left = has_others and not last.is_backfill
  local backfill_left, passed_any = has_others and last.is_backfill, has_others
  for _, lane in ipairs(lanes) do
    if not lane.is_drained then
      if lane.is_backfill then backfill_left = true else live_left = true end
      passed_any = passed_any or lane.priority < lanes[1].priority
      -- A worker that leaves jobs behind passes the ring on.
      if not lane.task then lanes_to_ring[lane] = true end
    end
  end
  worker.passed_over = passed_any and worker.passed_over + #batch.ids - before or 0
  return live_left, backfill_left, has_suspects
end
