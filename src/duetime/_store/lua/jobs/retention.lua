--- Trimming ended jobs. Each goes at its age. When a pool is past its cap or the server is nearly
--- full, finished jobs go first, then repeated tracebacks, and then the failures of the task that
--- has most. The server alone never takes failures below their share, nor for a short while.
local early = require("jobs.early")
local logs = require("jobs.logs")
local memory = require("jobs.memory")
local pins = require("jobs.pins")
local problems = require("jobs.problems")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local retention = {}

local TRIM_BATCH = 500
local TRIM_COST_OF_AN_ENTRY = 4 -- in jobs
local FAILURES_BATCH = 50
local TIME_TO_READ_A_RESULT = 1000
local LEAST_SHARE = 0.01 -- of the server, which finished jobs keep however full it is
local NO_PRESSURE = { excess = 0, has_lasted = false }
local FINISHED = { "complete", "cancelled", "expired" }

---@class Retention
---@field finished_age integer
---@field failed_age integer
---@field bytes integer What each pool may take.

---@param tx Transaction
---@return Retention?
function retention.get(tx)
  local stored = call("HGET", tx.keys.meta, "retention")
  return stored and cmsgpack.unpack(stored) or nil
end

--- The next upkeep lowers the cap of finished jobs, if the server is small.
---@param tx Transaction
---@param allowed Retention
function retention.set(tx, allowed)
  call("HSET", tx.keys.meta, "retention", cmsgpack.pack(allowed))
  tx.summary.caps = { finished_bytes = allowed.bytes, failed_bytes = allowed.bytes }
end

---@param job Job
local function trim_job(tx, job)
  logs.remove(tx, job)
  pins.let_go(tx, job)
  pins.erase_unless_pinned(tx, { job.id })
end

---@param entry LogEntry
local function trim_entry(tx, entry)
  local job = entry.status ~= "complete" and records.load(tx, unpack(entry.job_ids)) or nil
  if job and job.history.logged and job.history.logged.entry == entry.id then
    return trim_job(tx, job)
  end
  call("XDEL", tx.keys.log .. entry.status, entry.id)
  if entry.status == "complete" then
    pins.erase_unless_pinned(tx, entry.job_ids)
    transaction.count(tx, "finished_bytes", -entry.bytes)
  end
end

--- Trims the oldest entries of these logs while `is_due` says so. Returns whether any may be left.
---@param statuses Ended[]
---@param is_due fun(entry: LogEntry): boolean
local function trim_oldest(tx, statuses, is_due)
  local heads, trimmed = {}, 0 ---@type table<Ended, LogEntry>, integer
  for _, status in ipairs(statuses) do
    heads[status] = logs.oldest_entry(tx, status)
  end
  while trimmed < TRIM_BATCH do
    local oldest ---@type LogEntry?
    for _, head in pairs(heads) do
      if not oldest or head.ended_at < oldest.ended_at then oldest = head end
    end
    if not (oldest and is_due(oldest)) then return false end
    trim_entry(tx, oldest)
    heads[oldest.status] = logs.oldest_entry(tx, oldest.status)
    trimmed = trimmed + #oldest.job_ids + TRIM_COST_OF_AN_ENTRY
  end
  return true
end

---@param pressure Pressure
local function trim_finished(tx, age, pressure)
  local summary = tx.summary
  if not summary.finished_bytes then return false end
  local wanted =
    math.max(summary.finished_bytes - pressure.excess, (pressure.limit or 0) * LEAST_SHARE)
  return trim_oldest(tx, FINISHED, function(entry)
    if entry.ended_at + age <= tx.now then return true end
    local bytes = summary.finished_bytes or 0
    local is_needed = bytes > wanted and entry.ended_at + TIME_TO_READ_A_RESULT <= tx.now
    if not (is_needed or bytes > summary.caps.finished_bytes) then return false end
    early.count(tx, "finished", #entry.job_ids)
    return true
  end)
end

--- Pinned ones are the newest, so a task whose oldest are pinned has none to spare for now.
---@param passed table<string, boolean> Tasks that have been found so.
---@return Job?
local function next_failure_to_trim(tx, passed)
  for _, task in ipairs(call("ZRANGE", tx.keys.failed_bytes, "0", "19", "REV")) do
    for _, id in ipairs(not passed[task] and call("ZRANGE", tx.keys.failed .. task, "0", "9") or {}) do
      if not pins.has(tx, id) then return records.load(tx, id) end
    end
    passed[task] = true
  end
end

local function trim_failures_down_to(tx, bytes)
  local passed = {}
  for _ = 1, FAILURES_BATCH do
    local job = (tx.summary.failed_bytes or 0) > bytes and next_failure_to_trim(tx, passed)
    if not job then return false end
    trim_job(tx, job)
    early.count(tx, "failed", 1)
  end
  return true
end

---@param pressure Pressure
local function relieve_failed(tx, pressure)
  local bytes, wanted = tx.summary.failed_bytes or 0, tx.summary.caps.failed_bytes
  if bytes <= wanted and pressure.excess <= 0 then return problems.relax(tx) end
  if pressure.has_lasted and pressure.excess > 0 then
    wanted = math.min(wanted, math.max(bytes - pressure.excess, pressure.limit * memory.SHARE))
  end
  return problems.compact(tx) and trim_failures_down_to(tx, wanted)
end

--- For a pool that has grown past its cap in this call.
---@param tx Transaction
function retention.keep_to_caps(tx)
  trim_finished(tx, assert(retention.get(tx)).finished_age, NO_PRESSURE)
  relieve_failed(tx, NO_PRESSURE)
end

--- The chore of the upkeep.
---@param tx Transaction
---@return boolean has_more
function retention.trim(tx)
  local allowed, summary = retention.get(tx), tx.summary
  if not allowed then return false end
  local pressure, before = memory.measure(tx), summary.finished_bytes or 0
  summary.caps.finished_bytes =
    math.min(allowed.bytes, math.floor((pressure.limit or math.huge) * memory.SHARE))
  if trim_finished(tx, allowed.finished_age, pressure) then return true end
  pressure.excess = pressure.excess - (before - (summary.finished_bytes or 0))
  local has_more = summary.failed_bytes
    and trim_oldest(
      tx,
      { "failed" },
      function(entry) return entry.ended_at + allowed.failed_age <= tx.now end
    )
  return has_more or relieve_failed(tx, pressure) or false
end

return retention
