-- A job's record and state. Both are MessagePack arrays that end in a value Lua never opens.
--   record  [due, extras, priority, queue, task, arguments]
--   state   [status, attempts, started, finished, history, result]
-- A job with no extras, and to which nothing has happened, is "plain" and is never parsed.
-- include: lanes
local NIL, NIL_BYTE = "\192", 192
local ARRAY_OF_SIX = "\150"
local EXTRAS_AT = 11 -- the due time has a fixed width
local NO_EXTRAS = {}

local function record_head(due)
  return ARRAY_OF_SIX .. struct.pack(">Bi8", 0xd3, due)
end

local function state_head(status, attempts, started, finished, history)
  return ARRAY_OF_SIX .. cmsgpack.pack(status, attempts, started, finished, history)
end

local function parse_job(id, record, state)
  local _, due, extras, priority, queue, task = cmsgpack.unpack_limit(record, 5, 1)
  local job = {
    id = id,
    extras = extras or NO_EXTRAS,
    priority = priority,
    queue = queue,
    task = task,
    record = record,
    status = "open",
    attempts = 0,
    history = { due = due, failures = 0, crashes = 0 },
  }
  if state then
    local history
    _, job.status, job.attempts, job.started, job.finished, history =
      cmsgpack.unpack_limit(state, 5, 1)
    job.history = history or job.history
  end
  return job
end

local function load_job(id)
  local record = call("HGET", keys.jobs, id)
  return record and parse_job(id, record, call("HGET", keys.states, id))
end

local function pack_state(job, result)
  return state_head(job.status, job.attempts, job.started, job.finished, job.history)
    .. (result or NIL)
end

local function save_state(job)
  call("HSET", keys.states, job.id, pack_state(job))
end

local function lane_name(priority, queue, is_backfill)
  return (is_backfill and priority - BACKFILL_OFFSET or priority) .. ":" .. queue
end

local function lane_of(job)
  local name, hold = lane_name(job.priority, job.queue, job.extras.run), job.history.hold
  if hold then name = name .. "\t" .. hold .. (hold == "returned" and "" or "\t" .. job.task) end
  return get_lane(name)
end

local function arm_expiry(job)
  if job.extras.expires and not job.started then
    call("ZADD", keys.expiries, job.history.due + job.extras.expires, job.id)
  end
end

-- requeue: running or ended -> scheduled
local function requeue(job, due, hold)
  job.history.due, job.history.hold = due, hold
  save_state(job)
  arm_expiry(job)
  schedule(lane_of(job), { due, job.id }, due)
end

-- Takes a job that no worker has out of its lane. A stream entry cannot be found by job id, so
-- it stays, marked to be skipped. The field "all" counts the marks.
local function withdraw(job)
  local lane = lane_of(job)
  call("SREM", keys.retrying .. lane.name, job.id)
  call("ZREM", keys.expiries, job.id)
  if call("ZREM", lane.due, job.id) == 0 then
    call("HINCRBY", keys.void .. lane.name, job.id, 1)
    call("HINCRBY", keys.void .. lane.name, "all", 1)
  end
end

local ERRORS_KEPT = 50

-- `problem` is {type, message, traceback}. The first and the newest are kept.
local function record_error(job, problem)
  local stored = call("HGET", keys.errors, job.id)
  local errors = stored and cmsgpack.unpack(stored) or {}
  if #errors >= ERRORS_KEPT then table.remove(errors, 2) end
  errors[#errors + 1] = problem
  call("HSET", keys.errors, job.id, cmsgpack.pack(errors))
  job.problem = problem
end
