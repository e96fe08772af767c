--- Ended jobs are listed in a log for each status, and trimmed oldest first. Failed jobs are one
--- pool with an allowance of age and bytes, and the other ended jobs are another.
--- Jobs that complete in one call share an entry, so that a job costs the log next to nothing.
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local retention = {}

local TRIM_BATCH = 500
local TRIM_COST_OF_AN_ENTRY = 4 -- in jobs
local ENTRY_BYTES = 16 * 1024 -- small entries keep trimming near the cap
local OVERHEAD_BYTES = 165 -- what the server spends on an ended job beside its record and result

---@class Retention
---@field finished_age integer
---@field failed_age integer
---@field bytes integer What each pool may take.

---@class Pool
---@field statuses Ended[]
---@field bytes string The summary's count of its bytes.
---@field age string The field of Retention with its allowance of age.

---@type table<string, Pool>
local POOLS = {
  failed = { statuses = { "failed" }, bytes = "failed_bytes", age = "failed_age" },
  finished = {
    statuses = { "complete", "cancelled", "expired" },
    bytes = "finished_bytes",
    age = "finished_age",
  },
}

---@class LogEntry
---@field id string
---@field status Ended
---@field ended_at integer
---@field bytes integer
---@field job_ids string[]

---@param status Ended
---@param entry table As XRANGE gives it.
---@return LogEntry
function retention.parse_entry(status, entry)
  local id, fields = unpack(entry)
  local ended_at, bytes, job_ids = cmsgpack.unpack((select(2, unpack(fields))))
  return { id = id, status = status, ended_at = ended_at, bytes = bytes, job_ids = job_ids }
end

--- A job that did not complete may have been retried or deleted since its entry was made.
---@param job Job?
---@param entry LogEntry
function retention.is_current(job, entry)
  return job and job.location == entry.status and job.finished == entry.ended_at
end

--- For an ended job that is retried or deleted.
---@param tx Transaction
---@param job Job
function retention.forget(tx, job)
  if job.location == "failed" then transaction.count(tx, "failed_jobs", -1) end
end

---@return LogEntry?
local function oldest_entry(tx, status)
  local entry = unpack(call("XRANGE", tx.keys.log .. status, "-", "+", "COUNT", "1"))
  return entry and retention.parse_entry(status, entry)
end

---@param tx Transaction
---@param pool Pool
---@param entry LogEntry
local function trim_entry(tx, pool, entry)
  local job = entry.status ~= "complete" and records.load(tx, unpack(entry.job_ids)) or nil
  if entry.status == "complete" or retention.is_current(job, entry) then
    records.erase(tx, entry.job_ids)
    if job then retention.forget(tx, job) end
  end
  call("XDEL", tx.keys.log .. entry.status, entry.id)
  transaction.count(tx, pool.bytes, -entry.bytes)
end

local function is_over_cap(tx, pool)
  return tx.summary.retention and (tx.summary[pool.bytes] or 0) > tx.summary.retention.bytes
end

---@param tx Transaction
---@param pool Pool
---@return boolean has_more
local function trim_pool(tx, pool)
  local age = tx.summary[pool.bytes] and tx.summary.retention and tx.summary.retention[pool.age]
  if not age then return false end
  local heads = {} ---@type table<Ended, LogEntry>
  for _, status in ipairs(pool.statuses) do
    heads[status] = oldest_entry(tx, status)
  end

  local trimmed = 0
  while trimmed < TRIM_BATCH do
    local oldest ---@type LogEntry?
    for _, head in pairs(heads) do
      if not oldest or head.ended_at < oldest.ended_at then oldest = head end
    end
    if not oldest or (oldest.ended_at + age > tx.now and not is_over_cap(tx, pool)) then
      return false
    end
    trim_entry(tx, pool, oldest)
    heads[oldest.status] = oldest_entry(tx, oldest.status)
    trimmed = trimmed + #oldest.job_ids + TRIM_COST_OF_AN_ENTRY
  end
  return true
end

---@param tx Transaction
---@return boolean has_more
function retention.trim(tx)
  local has_more = trim_pool(tx, POOLS.finished)
  return trim_pool(tx, POOLS.failed) or has_more
end

local function append(tx, status, job_ids, bytes)
  call("XADD", tx.keys.log .. status, "*", "e", cmsgpack.pack(tx.now, bytes, job_ids))
  local pool = status == "failed" and POOLS.failed or POOLS.finished
  transaction.count(tx, pool.bytes, bytes)
  if is_over_cap(tx, pool) then transaction.cache(tx, "trim", retention.trim) end
end

local function save_completed(tx, completed)
  if completed.ids then append(tx, "complete", completed.ids, completed.bytes) end
end

--- Logs a job that has ended.
---@param tx Transaction
---@param status Ended
---@param id string
---@param bytes integer Of its record, arguments, result and errors.
function retention.retain(tx, status, id, bytes)
  bytes = bytes + OVERHEAD_BYTES
  if status ~= "complete" then
    if status == "failed" then transaction.count(tx, "failed_jobs", 1) end
    return append(tx, status, { id }, bytes)
  end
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

return retention
