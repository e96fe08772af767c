--- A job pins those that it is going to read: its parents, or the job that it is the `on_failure`
--- of. It lets go when it completes or, since any other may be retried, when it is trimmed.
--- A pinned job is not trimmed. If it is due to be, it is overdue, and goes with its last pin.
local agenda = require("runtime.agenda")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local pins = {}

local RELEASE_BATCH = 50

--- The caller saves the holder's state.
---@param tx Transaction
---@param holder Job
---@param ids string[]
function pins.add(tx, holder, ids)
  if #ids == 0 then return end
  holder.history.has_pins = true
  call("RPUSH", tx.keys.pinned .. holder.id, unpack(ids))
  for _, id in ipairs(ids) do
    call("HINCRBY", tx.keys.pins, id, 1)
  end
  transaction.count(tx, "pins", #ids)
end

---@param tx Transaction
---@param id string
function pins.has(tx, id) return tx.summary.pins and call("HEXISTS", tx.keys.pins, id) == 1 end

--- The jobs that this one pins, in the order in which it named them.
---@param tx Transaction
---@return string[]
function pins.some(tx, holder_id, from, count)
  return call("LRANGE", tx.keys.pinned .. holder_id, from, from + count - 1)
end

--- For a job that a user deletes. Its children may yet ask whether it had completed.
---@param tx Transaction
---@param job Job
function pins.note_deletion(tx, job)
  if job.location ~= "complete" and pins.has(tx, job.id) then
    call("SADD", tx.keys.overdue, job.id)
  end
end

--- For a pinned job that has been deleted.
---@param tx Transaction
function pins.was_unsuccessful(tx, id) return call("SISMEMBER", tx.keys.overdue, id) == 1 end

--- For jobs that have left their log.
---@param tx Transaction
---@param ids string[]
function pins.erase_unless_pinned(tx, ids)
  if not tx.summary.pins then return records.erase(tx, ids) end
  local free = {}
  for at, count in ipairs(call("HMGET", tx.keys.pins, unpack(ids))) do
    if not count then
      free[#free + 1] = ids[at]
    elseif call("HEXISTS", tx.keys.jobs, ids[at]) == 1 then
      call("SADD", tx.keys.overdue, ids[at])
    end
  end
  if #free > 0 then records.erase(tx, free) end
end

---@param holder Job
function pins.item_of(holder) return agenda.item("pins", holder.id) end

---@param tx Transaction
---@param holder Job
function pins.let_go(tx, holder)
  if holder.history.has_pins then agenda.soon(tx, pins.item_of(holder)) end
end

--- The handler of a holder that has let go.
---@type Handler
function pins.release(tx, holder_id)
  local ids = call("LPOP", tx.keys.pinned .. holder_id, RELEASE_BATCH) or {}
  for _, id in ipairs(ids) do
    if call("HINCRBY", tx.keys.pins, id, -1) <= 0 then
      call("HDEL", tx.keys.pins, id)
      if call("SREM", tx.keys.overdue, id) == 1 then records.erase(tx, { id }) end
    end
  end
  transaction.count(tx, "pins", -#ids)
  transaction.spend(tx, #ids / 2)
  return #ids == RELEASE_BATCH and tx.now or nil
end

return pins
