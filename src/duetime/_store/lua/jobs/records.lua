--- A job's record and state. Both are arrays that end in a value which Lua never opens, and
--- _store/stored.py has the same shapes. A job has no state until it first moves. One with no
--- extras and no history is "plain", and the hot path does not parse it. jobs.types has the fields.
local batches = require("runtime.batches")
local packing = require("runtime.packing")
local transaction = require("runtime.transaction")

local call = redis.call
local records = {}

local HEAD = packing.array_head(6)
local INT64, NIL_BYTE = 0xd3, string.byte(packing.NIL)
local EXTRAS_AT = 11 -- the due time before them has a fixed width

local NO_EXTRAS = {}

---@return Limit
function records.parse_limit(stored)
  local name, value, concurrency, starts, period, per = unpack(stored)
  return {
    name = name,
    value = value,
    concurrency = concurrency,
    starts = starts,
    period = period,
    per = per,
  }
end

---@return Run
function records.parse_run(stored)
  local rule_id, window_start, window_end, group_id, position, tz, is_quiet = unpack(stored)
  return {
    rule_id = rule_id,
    window_start = window_start,
    window_end = window_end,
    group_id = group_id,
    position = position,
    tz = tz,
    is_quiet = is_quiet,
  }
end

---@param run Run
function records.stored_run(run)
  local tz = run.tz or run.is_quiet and "UTC"
  return {
    run.rule_id,
    run.window_start,
    run.window_end,
    run.group_id,
    run.position,
    tz,
    run.is_quiet,
  }
end

--- Ids have one width, so that jobs due in the same millisecond sort in the order they came.
---@param number integer
function records.id(number) return string.format("%014x", number) end

--- The past means now.
---@param tx Transaction
---@param kind "a"|"d" An instant, or a delay.
---@param ms integer
function records.due_time(tx, kind, ms)
  if kind == "a" then return math.max(ms, tx.now) end
  return ms > 0 and math.ceil(tx.now_us / 1000) + ms or tx.now
end

--- What goes before the extras in a record.
---@param due integer
function records.head(due) return struct.pack(">c1Bi8", HEAD, INT64, due) end

---@param due integer
---@param extras? Extras
---@param route Route
---@param arguments string Packed.
function records.pack(due, extras, route, arguments)
  local fields = cmsgpack.pack(extras, route.priority, route.queue, route.task)
  return records.head(due) .. fields .. arguments
end

---@param record string
function records.has_extras(record) return string.byte(record, EXTRAS_AT) ~= NIL_BYTE end

---@param job Job
---@return integer
function records.first_due(job)
  return job.history.first_due or (select(2, cmsgpack.unpack_limit(job.record, 1, #HEAD)))
end

--- The last time at which an attempt may start, if the job has one.
---@param job Job
---@return integer?
function records.last_start(job)
  local after = job.extras.give_up_after or job.history.give_up_after
  return after and after > 0 and records.first_due(job) + after or nil
end

--- Whether its next attempt cannot start by then.
---@param tx Transaction
---@param job Job
function records.is_too_late(tx, job)
  local last = records.last_start(job)
  return last ~= nil and math.max(tx.now, job.history.due) > last
end

--- Whether two records differ in their due times at most.
function records.are_alike(a, b) return string.sub(a, EXTRAS_AT) == string.sub(b, EXTRAS_AT) end

--- A state without its last value, the result.
---@param location Location
function records.state_head(location, attempts, started, finished, history)
  return HEAD .. cmsgpack.pack(location, attempts, started, finished, history)
end

---@param state string
---@return Location location
---@return integer attempts
---@return integer? started
---@return integer? finished
---@return History? history
function records.parse_state(state)
  local _, location, attempts, started, finished, history = cmsgpack.unpack_limit(state, 5, #HEAD)
  return location, attempts, started, finished, history
end

--- Gives the job this record, and returns the due time in it.
---@param job Job
---@param record string
function records.set_record(job, record)
  local _, due, extras, priority, queue, task = cmsgpack.unpack_limit(record, 5, #HEAD)
  extras = extras or NO_EXTRAS
  job.record, job.extras, job.priority, job.queue, job.task = record, extras, priority, queue, task
  job.run = extras.run and records.parse_run(extras.run)
  local limit = job.history.limit or extras.limit
  job.limit, job.order = limit and records.parse_limit(limit), job.history.order or extras.order
  return due
end

---@param id string
---@param record string
---@param state? string|false
---@return Job
function records.parse(id, record, state)
  local location, attempts, started, finished, history = nil, 0, nil, nil, nil
  if state then
    location, attempts, started, finished, history = records.parse_state(state)
  end
  -- Naming every field here spares the table from growing.
  ---@type Job
  local job = {
    id = id,
    record = record,
    extras = NO_EXTRAS,
    priority = 0,
    queue = "",
    task = "",
    location = location,
    attempts = attempts,
    started = started,
    finished = finished,
    history = history or { due = nil, failures = 0, crashes = 0 },
  }
  local due = records.set_record(job, record)
  history = job.history
  if not history.due then
    history.due, history.failures, history.crashes = due, 0, 0
  end
  job.location = location or job.limit and "limit" or "lane"
  return job
end

--- A job that is not stored yet. `location.add` stores it.
---@param id string
---@param record string
function records.new(id, record)
  local job = records.parse(id, record)
  job.location = nil
  return job
end

--- The same, for a job that a script makes. It has no limit.
---@param tx Transaction
---@param extras? Extras
---@param route Route
---@param arguments string Packed.
---@param run? Run The one in `extras`.
---@return Job
function records.create(tx, due, extras, route, arguments, run)
  local job = {
    id = records.id(transaction.reserve_numbers(tx, 1)),
    record = records.pack(due, extras, route, arguments),
    extras = extras or NO_EXTRAS,
    priority = route.priority,
    queue = route.queue,
    task = route.task,
    run = run,
    location = nil,
    attempts = 0,
    history = { due = due, failures = 0, crashes = 0 },
  }
  transaction.cache(tx, "created")[job.record] = job
  return job
end

--- Like `parse`. A job that this call has made, and that has not moved since, needs no parsing.
---@param tx Transaction
---@param state? string|false
---@return Job
function records.recall(tx, id, record, state)
  local job = not state and tx.caches.created and tx.caches.created[record]
  return job and job.id == id and job or records.parse(id, record, state)
end

--- Reads many jobs without parsing them. What is missing is false.
---@param tx Transaction
---@param ids string[]
---@return (string|false)[] records
---@return (string|false)[] states
function records.read(tx, ids)
  local keys = tx.keys
  if tx.caches.batches then
    batches.flush(tx, keys.jobs)
    batches.flush(tx, keys.states)
  end
  return call("HMGET", keys.jobs, unpack(ids)), call("HMGET", keys.states, unpack(ids))
end

---@param tx Transaction
---@param id string
---@return Job?
function records.load(tx, id)
  local found, states = records.read(tx, { id })
  local record, state = unpack(found), unpack(states)
  return record and records.parse(id, record, state) or nil
end

---@param job Job
---@param result? string Packed.
function records.pack_state(job, result)
  return records.state_head(job.location, job.attempts, job.started, job.finished, job.history)
    .. (result or packing.NIL)
end

---@param tx Transaction
---@param job Job
function records.save_record(tx, job) batches.write(tx, "HSET", tx.keys.jobs, job.id, job.record) end

---@param tx Transaction
---@param id string
---@param state string
function records.write_state(tx, id, state) batches.write(tx, "HSET", tx.keys.states, id, state) end

---@param tx Transaction
---@param job Job
function records.save_state(tx, job) records.write_state(tx, job.id, records.pack_state(job)) end

local function erase_steps(tx, ids)
  local keys = tx.keys
  batches.flush(tx, keys.step_bytes)
  for at, bytes in ipairs(call("HMGET", keys.step_bytes, unpack(ids))) do
    if bytes then call("UNLINK", keys.steps .. ids[at], keys.signals .. ids[at]) end
  end
  call("HDEL", keys.step_bytes, unpack(ids))
  tx.summary.has_steps = call("EXISTS", keys.step_bytes) == 1 or nil
end

---@param tx Transaction
---@param ids string[]
function records.erase(tx, ids)
  local keys = tx.keys
  if tx.summary.has_steps then erase_steps(tx, ids) end
  for _, key in ipairs({ keys.jobs, keys.states, keys.errors, keys.payloads, keys.results }) do
    batches.flush(tx, key)
    call("HDEL", key, unpack(ids))
  end
end

return records
