--- Script errors that were contained. Workers log them, and `duetime doctor` lists them.
local collections = require("runtime.collections")
local errors = require("runtime.errors")

local call = redis.call
local faults = {}

local FIRST_PAUSE, LONGEST_PAUSE = 1000, 10 * 60 * 1000
local KEPT_FOR = LONGEST_PAUSE * 1.5 -- what still fails has been reported again by then

---@class Fault
---@field subject string An agenda item, or a job.
---@field error string
---@field count integer
---@field retry_at integer
---@field at integer

--- Returns when to try again. The pause doubles each time.
---@param tx Transaction
---@param subject string
---@param problem string
---@return integer retry_at
function faults.report(tx, subject, problem)
  local stored = call("HGET", tx.keys.faults, subject)
  ---@type Fault
  local fault = stored and cmsgpack.unpack(stored) or { subject = subject, count = 0, retry_at = 0 }
  -- Work that fails again during its pause is no news.
  if fault.retry_at > tx.now then return fault.retry_at end

  fault.retry_at = tx.now + math.min(FIRST_PAUSE * 2 ^ fault.count, LONGEST_PAUSE)
  fault.error, fault.count, fault.at = problem, fault.count + 1, tx.now
  call("HSET", tx.keys.faults, subject, cmsgpack.pack(fault))
  tx.summary.has_faults = true
  tx.new_faults = tx.new_faults or {}
  table.insert(tx.new_faults, fault)
  return fault.retry_at
end

---@param tx Transaction
---@param subject string
function faults.clear(tx, subject)
  if tx.summary.has_faults and call("HDEL", tx.keys.faults, subject) == 1 then
    tx.summary.has_faults = call("EXISTS", tx.keys.faults) == 1 or nil
  end
end

--- Calls `work(tx, a, b, c, d)` for one job of many, so that its error harms no other.
---@param tx Transaction
---@param job_id string
---@param work function
---@return boolean is_done
---@return any result What `work` returned, or else when to try again.
function faults.contain(tx, job_id, work, a, b, c, d)
  local is_done, result = errors.try(work, tx, a, b, c, d)
  if is_done then return true, result end
  return false, faults.report(tx, "job\t" .. job_id, result)
end

---@param tx Transaction
---@param count integer
---@return Fault[] faults Any `count` of them.
function faults.sample(tx, count)
  local found = {}
  for _, packed in collections.pairs(call("HRANDFIELD", tx.keys.faults, count, "WITHVALUES")) do
    found[#found + 1] = cmsgpack.unpack(packed)
  end
  return found
end

--- Forgets some of those that have not come up again.
---@param tx Transaction
function faults.sweep(tx)
  for _, fault in ipairs(tx.summary.has_faults and faults.sample(tx, 20) or {}) do
    if fault.at + KEPT_FOR < tx.now then faults.clear(tx, fault.subject) end
  end
end

return faults
