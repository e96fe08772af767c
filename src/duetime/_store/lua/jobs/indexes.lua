--- Where workers find the lanes that have ready jobs. Each such lane is listed twice, by rank: for
--- the workers that serve every queue, and for those that named its queue. Restricted lanes are
--- listed by task, so that they cost nothing to a worker that does not know the task.
--- A listed lane may have run dry. A worker that has others to serve takes it out.
local lanes = require("jobs.lanes")
local transaction = require("runtime.transaction")

local call = redis.call
local indexes = {}

--- The set of the tasks that have restricted lanes of this kind.
---@param tx Transaction
---@param scope string
---@param kind LaneKind|""
function indexes.tasks_key(tx, scope, kind) return tx.keys.restricted_tasks .. kind .. "\t" .. scope end

--- Lists a lane that is not listed, or moves one that is.
---@param tx Transaction
---@param lane Lane
---@param rank number
function indexes.put(tx, lane, rank)
  local is_new = call("ZADD", lane.index, rank, lane.name) == 1
  call("ZADD", lane.queue_index, rank, lane.name)
  if is_new then lanes.register(tx, lane) end
  if is_new and lane.task then
    transaction.count(tx, "restricted_lanes", 1)
    call("SADD", indexes.tasks_key(tx, lanes.EVERY_QUEUE, lane.kind), lane.listed_as)
    call("SADD", indexes.tasks_key(tx, lane.queue, lane.kind), lane.listed_as)
  end
end

---@param tx Transaction
---@param lane Lane
function indexes.remove(tx, lane)
  if call("ZREM", lane.index, lane.name) == 0 then return end
  call("ZREM", lane.queue_index, lane.name)
  if not lane.task then return end
  transaction.count(tx, "restricted_lanes", -1)
  for scope, key in pairs({ [lanes.EVERY_QUEUE] = lane.index, [lane.queue] = lane.queue_index }) do
    if call("EXISTS", key) == 0 then
      call("SREM", indexes.tasks_key(tx, scope, lane.kind), lane.listed_as)
    end
  end
end

return indexes
