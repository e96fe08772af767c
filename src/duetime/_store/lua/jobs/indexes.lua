--- Where workers find the lanes that have ready jobs. Each such lane is listed twice, by rank: for
--- the workers that serve every queue, and for those that named its queue. Restricted lanes are
--- listed by task, so that they cost nothing to a worker that does not know the task.
local transaction = require("runtime.transaction")

local call = redis.call
local indexes = {}

--- The scope of workers that serve every queue. Any other scope is a queue's name.
indexes.EVERY_QUEUE = ""

---@param tx Transaction
---@param scope string
function indexes.key(tx, scope)
  return scope == indexes.EVERY_QUEUE and tx.keys.ready_lanes or tx.keys.ready_lanes .. ":" .. scope
end

--- The set of the tasks that have restricted lanes of this kind.
---@param tx Transaction
---@param scope string
---@param kind LaneKind|""
function indexes.tasks_key(tx, scope, kind) return tx.keys.restricted_tasks .. kind .. "\t" .. scope end

---@param tx Transaction
---@param scope string
---@param kind LaneKind|""
---@param task string
function indexes.restricted_key(tx, scope, kind, task)
  return tx.keys.restricted_lanes .. kind .. "\t" .. scope .. "\t" .. task
end

local function key_of(tx, lane, scope)
  if lane.task then return indexes.restricted_key(tx, scope, lane.kind, lane.task) end
  return indexes.key(tx, scope)
end

--- Lists the lane at `lane.rank`. One that is listed keeps its rank, unless it `has_new_rank`.
---@param tx Transaction
---@param lane Lane
---@return boolean is_new
function indexes.add(tx, lane)
  local mode = lane.has_new_rank and "GT" or "NX"
  local is_new = call("ZADD", key_of(tx, lane, indexes.EVERY_QUEUE), mode, lane.rank, lane.name)
    == 1
  if is_new or lane.has_new_rank then
    call("ZADD", key_of(tx, lane, lane.queue), mode, lane.rank, lane.name)
  end
  if is_new and lane.task then
    transaction.count(tx, "restricted_lanes", 1)
    for _, scope in ipairs({ indexes.EVERY_QUEUE, lane.queue }) do
      call("SADD", indexes.tasks_key(tx, scope, lane.kind), lane.task)
    end
  end
  return is_new
end

---@param tx Transaction
---@param lane Lane
function indexes.remove(tx, lane)
  if call("ZREM", key_of(tx, lane, indexes.EVERY_QUEUE), lane.name) == 0 then return end
  call("ZREM", key_of(tx, lane, lane.queue), lane.name)
  if lane.task then
    transaction.count(tx, "restricted_lanes", -1)
    for _, scope in ipairs({ indexes.EVERY_QUEUE, lane.queue }) do
      if call("EXISTS", key_of(tx, lane, scope)) == 0 then
        call("SREM", indexes.tasks_key(tx, scope, lane.kind), lane.task)
      end
    end
  end
end

return indexes
