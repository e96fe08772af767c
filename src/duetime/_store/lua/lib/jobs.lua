-- A job's record and state. Both are MessagePack arrays that end in a value Lua never opens.
--   record  [due, extras, priority, queue, task, arguments]
--   state   [status, attempts, started, finished, history, result]
-- A job with no extras, and to which nothing has happened, is "plain" and is never parsed.
local jobs = { NIL = "\192", NIL_BYTE = 192, EXTRAS_AT = 11 } -- the due time has a fixed width
local ARRAY_OF_SIX = "\150"
local NO_EXTRAS = {}
local ERRORS_KEPT = 50

-- Of one width, so that jobs due in the same millisecond sort in the order they came.
function jobs.id(number)
  return string.format("%014x", number)
end

-- `kind` is "d" for a delay or "a" for an instant, in ms. The past means now.
function jobs.due_time(kind, ms)
  if kind == "a" then return math.max(ms, now) end
  return ms > 0 and math.ceil(now_us / 1000) + ms or now
end

function jobs.record_head(due)
  return struct.pack(">BBi8", 0x96, 0xd3, due)
end

function jobs.state_head(status, attempts, started, finished, history)
  return ARRAY_OF_SIX .. cmsgpack.pack(status, attempts, started, finished, history)
end

function jobs.parse(id, record, state)
  local _, due, extras, priority, queue, task = cmsgpack.unpack_limit(record, 5, 1)
  local job = {
    id = id,
    record = record,
    extras = extras or NO_EXTRAS,
    priority = priority,
    queue = queue,
    task = task,
    status = "open",
    attempts = 0,
  }
  if state then
    _, job.status, job.attempts, job.started, job.finished, job.history =
      cmsgpack.unpack_limit(state, 5, 1)
  end
  job.history = job.history or { due = due, failures = 0, crashes = 0 }
  return job
end

function jobs.load(id)
  local record = call("HGET", keys.jobs, id)
  return record and jobs.parse(id, record, call("HGET", keys.states, id))
end

-- Stores a job that a script makes. `spec` has its priority, queue and task. It is in no lane yet.
function jobs.create(due, extras, spec, arguments, id)
  id = id or jobs.id(reserve_job_numbers(1))
  local fields = cmsgpack.pack(extras, spec.priority, spec.queue, spec.task)
  local record = jobs.record_head(due) .. fields .. arguments
  call("HSET", keys.jobs, id, record)
  return jobs.parse(id, record)
end

-- A worker may have put one on a job that was made without its task's code.
function jobs.limit_of(job)
  return job.history.limit or job.extras.limit
end

function jobs.pack_state(job, result)
  local head = jobs.state_head(job.status, job.attempts, job.started, job.finished, job.history)
  return head .. (result or jobs.NIL)
end

function jobs.save(job)
  call("HSET", keys.states, job.id, jobs.pack_state(job))
end

function jobs.erase(ids)
  for _, key in ipairs({ keys.jobs, keys.states, keys.errors, keys.payloads, keys.results }) do
    call("HDEL", key, unpack(ids))
  end
end

-- `problem` is {type, message, traceback}. The first and the newest are kept.
function jobs.record_error(job, problem)
  local stored = call("HGET", keys.errors, job.id)
  local errors = stored and cmsgpack.unpack(stored) or {}
  if #errors >= ERRORS_KEPT then table.remove(errors, 2) end
  errors[#errors + 1] = problem
  call("HSET", keys.errors, job.id, cmsgpack.pack(errors))
  job.problem = problem
end

return jobs
