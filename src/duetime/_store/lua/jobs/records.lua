--- A job's record and state. Both are arrays that end in a value which Lua never opens, and
--- _store/stored.py has the same shapes. A job has no state until it first moves. One with no
--- extras and no history is "plain", and the hot path does not parse it.
local batches = require("runtime.batches")
local packing = require("runtime.packing")
local transaction = require("runtime.transaction")

local call = redis.call
local records = {}

local HEAD = packing.array_head(6)
local INT64, NIL_BYTE = 0xd3, string.byte(packing.NIL)
local EXTRAS_AT = 11 -- the due time before them has a fixed width

---@alias Ended "complete"|"failed"|"cancelled"|"expired"
---@alias Location "lane"|"limit"|"blocked"|"running"|Ended
---@alias Problem string[] An error's type, message and traceback.

---@class Extras What most jobs do without.
---@field expires? integer
---@field key? string
---@field key_ttl? integer
---@field size? integer Of arguments that are kept apart.
---@field limit? table See `parse_limit`.
---@field give_up_after? integer Zero for never.
---@field run? table See `parse_run`.
---@field late_run? table The same, for the job of an `on_late`.

---@class History
---@field due integer When the latest attempt is due.
---@field first_due? integer When the first was, if that is not the record's due time.
---@field give_up_after? integer As `limit` below.
---@field key_task? string The name under which it has its key, if that is not its own task's.
---@field failures integer
---@field crashes integer Processes that have died with it since an attempt last ended.
---@field is_suspect? boolean One of them crashed, and did not just go silent.
---@field misfit? Misfit
---@field lane_kind? LaneKind
---@field is_retrying? boolean
---@field worker? string While it runs.
---@field claimed_at? integer The same.
---@field claimed_from? string Its queue, in the state that plain jobs share while they run.
---@field record_bytes? integer Their mean size, in that state.
---@field blockers? integer How many things it waits for.
---@field waits_for? "job"|"key"|"rule"|"group"|"input"
---@field parents? string[]|"many" Those that a retry must wait for.
---@field has_pins? boolean
---@field logged? {entry: string, bytes: integer} If it has ended, and has its own entry in a log.
---@field has_dependents? boolean
---@field cancelled? boolean It is running, and ends as cancelled.
---@field limit? table One that a worker has put on a job that was made without its task's code.
---@field progress? number[]
---@field stack? string Where it is, if it has not stopped when it was told to.
---@field needs? Need[] See rules.reading.
---@field lacks? string It is a run that was cancelled for want of this rule's coverage.

---@class Limit Zero stands for no limit of that kind.
---@field name string
---@field value string Of the parameter named by `per`.
---@field concurrency integer
---@field starts integer
---@field period integer

---@class Run The window of a rule that a job covers.
---@field rule_id string
---@field window_start integer
---@field window_end integer
---@field group_id string|false False unless it is part of a backfill.
---@field position string|false Of that backfill in its group.
---@field tz? string
---@field is_quiet? boolean Its `run_actions` is false.

---@class Route
---@field priority integer
---@field queue string
---@field task string

---@class Job: Route
---@field id string
---@field record string
---@field extras Extras
---@field limit? Limit
---@field run? Run
---@field location? Location Nil for a new job that is nowhere yet.
---@field attempts integer Those that have ended.
---@field started? integer
---@field finished? integer
---@field history History
---@field problem? Problem The one that this call has recorded.
---@field taken_from? Lane This call has taken it from that lane's stream.

local NO_EXTRAS = {}

---@return Limit
function records.parse_limit(stored)
  local name, value, concurrency, starts, period = unpack(stored)
  return { name = name, value = value, concurrency = concurrency, starts = starts, period = period }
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
  return math.max(tx.now, job.history.due) > (records.last_start(job) or math.huge)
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
  job.limit = limit and records.parse_limit(limit)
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

---@param tx Transaction
---@param ids string[]
function records.erase(tx, ids)
  local keys = tx.keys
  for _, key in ipairs({ keys.jobs, keys.states, keys.errors, keys.payloads, keys.results }) do
    batches.flush(tx, key)
    call("HDEL", key, unpack(ids))
  end
end

return records
