--- Which worker has which job. The job's state names its worker, and only that worker can report
--- on it. Each worker also has a set of its jobs, from which they are recovered.
local batches = require("runtime.batches")
local collections = require("runtime.collections")
local transaction = require("runtime.transaction")
local wakeups = require("runtime.wakeups")

local call = redis.call
local claims = {}

---@param tx Transaction
---@param worker_id string
function claims.key(tx, worker_id) return tx.keys.worker .. worker_id .. ":jobs" end

---@param job Job
---@param worker_id string
function claims.is_held_by(job, worker_id) return job.history.worker == worker_id end

local function save_counts(tx, changes)
  for queue, change in pairs(changes) do
    if change ~= 0 then collections.count(tx.keys.running, queue, change) end
  end
end

--- Keeps the number of running jobs of each queue.
---@param tx Transaction
---@param queue string
---@param change integer
function claims.count(tx, queue, change)
  local changes = tx.caches.running or transaction.cache(tx, "running", save_counts)
  changes[queue] = (changes[queue] or 0) + change
end

---@param tx Transaction
---@param job Job
---@param worker_id string
function claims.add(tx, job, worker_id)
  local history = job.history
  history.worker, history.claimed_at = worker_id, tx.now
  batches.write(tx, "SADD", claims.key(tx, worker_id), job.id)
  claims.count(tx, job.queue, 1)
end

---@param tx Transaction
---@param job Job
function claims.remove(tx, job)
  local history = job.history
  local worker_id = history.worker --[[@as string]]
  batches.write(tx, "SREM", claims.key(tx, worker_id), job.id)
  if history.cancelled then call("SREM", tx.keys.worker .. worker_id .. ":cancels", job.id) end
  claims.count(tx, job.queue, -1)
  history.worker, history.claimed_at, history.claimed_from, history.record_bytes =
    nil, nil, nil, nil
  history.stack = nil
end

--- Asks the job's worker to stop it, unless that worker has been removed.
---@param tx Transaction
---@param job Job
function claims.ask_to_stop(tx, job)
  local worker_id = job.history.worker --[[@as string]]
  local worker_key = tx.keys.worker .. worker_id
  if call("EXISTS", worker_key) == 1 then
    call("SADD", worker_key .. ":cancels", job.id)
    call("HSET", worker_key, "has_cancels", "1")
    wakeups.send(wakeups.key_of_worker(tx, worker_id))
  end
end

return claims
