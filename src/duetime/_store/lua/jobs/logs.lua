--- Ended jobs are listed in a log for each status. Failed jobs are one pool of bytes, and the other
--- ended jobs are another. Jobs that complete in one call share an entry, so that a job costs the
--- log next to nothing. Any other has its own, which goes when the job is retried or deleted.
local transaction = require("runtime.transaction")

local call = redis.call
local logs = {}

local ENTRY_BYTES = 16 * 1024 -- small entries keep trimming near the cap
local OVERHEAD_BYTES = 165 -- what the server spends on an ended job beside its record and result

--- main.lua says what trims a pool that has grown past its cap.
---@type fun(tx: Transaction)
logs.trim = nil

---@class LogEntry
---@field id string
---@field status Ended
---@field ended_at integer
---@field bytes integer Of a shared entry. For any other, `history.logged` has them.
---@field job_ids string[]

---@param status Ended
---@param entry table As XRANGE gives it.
---@return LogEntry
function logs.parse_entry(status, entry)
  local id, fields = unpack(entry)
  local ended_at, bytes, job_ids = cmsgpack.unpack((select(2, unpack(fields))))
  return { id = id, status = status, ended_at = ended_at, bytes = bytes, job_ids = job_ids }
end

---@param tx Transaction
---@param status Ended
---@return LogEntry?
function logs.oldest_entry(tx, status)
  local entry = unpack(call("XRANGE", tx.keys.log .. status, "-", "+", "COUNT", "1"))
  return entry and logs.parse_entry(status, entry)
end

--- A job may have been retried or deleted since a list read its entry.
---@param job Job?
---@param entry LogEntry
function logs.is_current(job, entry)
  return job and job.location == entry.status and job.finished == entry.ended_at
end

local function count_bytes(tx, pool, change)
  transaction.count(tx, pool, change)
  local cap = tx.summary.caps and tx.summary.caps[pool]
  local is_over = cap and change > 0 and (tx.summary[pool] or 0) > cap and not tx.summary.migration
  if is_over then transaction.cache(tx, "trim", logs.trim) end
end

local function append(tx, status, job_ids, bytes)
  return call("XADD", tx.keys.log .. status, "*", "e", cmsgpack.pack(tx.now, bytes, job_ids))
end

local function save_completed(tx, completed)
  if not completed.ids then return end
  append(tx, "complete", completed.ids, completed.bytes)
  count_bytes(tx, "finished_bytes", completed.bytes)
end

---@param tx Transaction
---@param id string
---@param bytes integer Of its record, arguments, result and errors.
function logs.add_completed(tx, id, bytes)
  bytes = bytes + OVERHEAD_BYTES
  local completed = tx.caches.completed or transaction.cache(tx, "completed", save_completed)
  local ids = completed.ids
  if ids then
    ids[#ids + 1], completed.bytes = id, completed.bytes + bytes
  else
    completed.ids, completed.bytes = { id }, bytes
  end
  if completed.bytes > ENTRY_BYTES then
    save_completed(tx, completed)
    completed.ids = nil
  end
end

--- Changes the bytes of a job that has its own entry. The caller saves its state.
---@param tx Transaction
---@param job Job
---@param status Ended
---@param change integer
function logs.resize(tx, job, status, change)
  job.history.logged.bytes = job.history.logged.bytes + change
  count_bytes(tx, status == "failed" and "failed_bytes" or "finished_bytes", change)
  if status == "failed" and call("ZINCRBY", tx.keys.failed_bytes, change, job.task) + 0 <= 0 then
    call("ZREM", tx.keys.failed_bytes, job.task)
  end
end

--- Counts a job that has this entry to itself. The caller saves its state.
---@param tx Transaction
---@param job Job
---@param status Ended
function logs.index(tx, job, status, entry_id, ended_at, bytes)
  job.history.logged = { entry = entry_id, bytes = 0 }
  logs.resize(tx, job, status, bytes)
  if status == "failed" then call("ZADD", tx.keys.failed .. job.task, ended_at, job.id) end
end

--- For a job that is about to end, and not as complete.
---@param tx Transaction
---@param job Job
---@param status Ended
---@param bytes integer As for `add_completed`.
function logs.add(tx, job, status, bytes)
  if status == "failed" then transaction.count(tx, "failed_jobs", 1) end
  logs.index(tx, job, status, append(tx, status, { job.id }, 0), tx.now, bytes + OVERHEAD_BYTES)
end

--- For an ended job that is retried, deleted or trimmed. A shared entry stays as it is.
---@param tx Transaction
---@param job Job
function logs.remove(tx, job)
  local logged, status = job.history.logged, job.location --[[@as Ended]]
  if tx.summary.pins then call("SREM", tx.keys.overdue, job.id) end
  if not (logged and call("XDEL", tx.keys.log .. status, logged.entry) == 1) then return end
  logs.resize(tx, job, status, -logged.bytes)
  if status == "failed" then
    transaction.count(tx, "failed_jobs", -1)
    call("ZREM", tx.keys.failed .. job.task, job.id)
  end
end

return logs
