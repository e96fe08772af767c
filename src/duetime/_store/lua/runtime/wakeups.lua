--- Wakes idle workers, which block on these keys. A wake-up is a hint, and a poll backs it.
local call = redis.call
local wakeups = {}

--- The key of the workers that serve every queue or, with `queue`, of those that named it.
---@param tx Transaction
---@param is_backfill boolean
---@param queue? string
function wakeups.key(tx, is_backfill, queue)
  local work = is_backfill and "backfill" or "live"
  return queue and tx.keys.wakeup .. work .. ":" .. queue or tx.keys.wakeup .. work
end

---@param tx Transaction
---@param worker_id string
function wakeups.key_of_worker(tx, worker_id) return tx.keys.worker .. worker_id .. ":wakeup" end

--- Wakes one of the workers that wait on this key.
function wakeups.send(key) call("ZADD", key, "0", "wake") end

--- For work that a worker of any queue can do. It picks the one that renewed its lease last.
---@param tx Transaction
function wakeups.send_to_any_worker(tx)
  local worker_id = unpack(call("ZRANGE", tx.keys.leases, "-1", "-1"))
  if worker_id then wakeups.send(wakeups.key_of_worker(tx, worker_id)) end
end

return wakeups
