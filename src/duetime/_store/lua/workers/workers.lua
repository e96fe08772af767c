--- Stored workers. Each is one process, and exists for as long as it has a lease.
local lanes = require("jobs.lanes")
local transaction = require("runtime.transaction")

local call = redis.call
local workers = {}

---@class Worker What an exchange needs of it.
---@field id string
---@field key string
---@field queues? string[] Nil if it serves every queue.
---@field scopes string[] Of the indexes that it reads.
---@field exchange integer The number of its last exchange.
---@field passed_over integer Its claims since one went to a lower priority that was waiting.
---@field has_cancels boolean
---@field allowance Allowance
---@field known_tasks? table<string, boolean> Those that this call has asked about.

---@class Profile What a worker says about itself when it joins, and when that was.
---@field id string
---@field queues? string[]
---@field lease integer
---@field supervisor string
---@field retention Retention
---@field joined_at integer
---@field born_at integer When its supervisor began, in real time.

local EVERY_QUEUE = { lanes.EVERY_QUEUE }

---@param tx Transaction
---@param id string
---@param allowance? Allowance For a call that claims jobs.
---@return Worker?
function workers.load(tx, id, allowance)
  local key = tx.keys.worker .. id
  local queues, exchange, passed_over, has_cancels =
    unpack(call("HMGET", key, "queues", "exchange", "passed_over", "has_cancels"))
  if not exchange then return nil end
  queues = queues and cmsgpack.unpack(queues) or nil
  return {
    id = id,
    key = key,
    queues = queues,
    scopes = queues or EVERY_QUEUE,
    exchange = exchange + 0,
    passed_over = passed_over + 0,
    has_cancels = has_cancels ~= false,
    allowance = allowance or { turns = math.huge, bytes = math.huge },
  }
end

---@param tx Transaction
---@param id string
---@return Profile?
function workers.profile(tx, id)
  local packed = call("HGET", tx.keys.worker .. id, "profile")
  return packed and cmsgpack.unpack(packed) or nil
end

--- Every worker's. It grows with the fleet, so no job may pay for it.
---@param tx Transaction
---@return Profile[]
function workers.profiles(tx)
  local all = transaction.cache(tx, "profiles")
  if #all == 0 then
    for _, id in ipairs(call("ZRANGE", tx.keys.leases, "0", "-1")) do
      all[#all + 1] = workers.profile(tx, id)
    end
  end
  return all
end

---@param tx Transaction
---@param profile Profile
---@param exchange integer The number of its last exchange.
function workers.store(tx, profile, exchange)
  local key = tx.keys.worker .. profile.id
  call("HSET", key, "profile", cmsgpack.pack(profile))
  call("HSET", key, "exchange", string.format("%d", exchange), "passed_over", "0")
  if profile.queues then
    call("HSET", key, "queues", cmsgpack.pack(profile.queues))
    tx.summary.has_queue_workers = true
  end
end

---@param tx Transaction
---@param profile Profile
function workers.renew(tx, profile)
  call("ZADD", tx.keys.leases, tx.real_now + profile.lease, profile.id)
  call("HDEL", tx.keys.worker .. profile.id, "spared")
end

---@param worker Worker|Profile
---@param queue string
function workers.serves(worker, queue)
  if not worker.queues then return true end
  for _, name in ipairs(worker.queues) do
    if name == queue then return true end
  end
  return false
end

---@param worker Worker
---@param task string
function workers.knows(worker, task)
  local known = worker.known_tasks or {}
  if known[task] == nil then known[task] = call("SISMEMBER", worker.key .. ":tasks", task) == 1 end
  worker.known_tasks = known
  return known[task]
end

--- Whether the worker has found that the jobs of such a lane do not fit it.
---@param worker Worker
---@param lane Lane
function workers.has_refused(worker, lane)
  return lane.kind == "unfit" and call("SISMEMBER", worker.key .. ":misfits", lane.listed_as) == 1
end

return workers
