--- Pausing a queue takes its lanes out of the indexes, and resuming it lists them again.
local agenda = require("runtime.agenda")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local transaction = require("runtime.transaction")

local call = redis.call
local pausing = {}

local BATCH = 50

local function item_of(queue) return agenda.item("queue", queue) end

---@param tx Transaction
---@param queue string
---@param is_paused boolean
---@return string? unfinished The agenda item, if the queue has too many lanes for one call.
function pausing.set_paused(tx, queue, is_paused)
  if is_paused then
    call("SADD", tx.keys.paused_queues, queue)
  else
    call("SREM", tx.keys.paused_queues, queue)
  end
  tx.summary.has_paused_queues = call("EXISTS", tx.keys.paused_queues) == 1 or nil
  agenda.start_steps(tx, item_of(queue), {})
  return agenda.work_on(tx, item_of(queue))
end

--- The handler of a queue that has been paused or resumed.
---@type Handler
function pausing.relist(tx, queue)
  return agenda.step(tx, item_of(queue), function(cursor)
    local found
    found, cursor.lanes = lanes.some(tx, queue, cursor.lanes, BATCH)
    for _, lane in ipairs(found) do
      local state = ready.open(tx, lane)
      state.is_drained = call("XLEN", lane.stream) == 0 and not state.arrivals
      ready.end_turn(tx, state)
    end
    transaction.spend(tx, #found)
    return cursor.lanes and tx.now
  end)
end

return pausing
