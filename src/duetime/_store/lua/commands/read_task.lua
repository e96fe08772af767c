--- What the newest worker that knows a task has declared about it.
local packing = require("runtime.packing")

--- The reply is the declaration, or nil.
---@param tx Transaction
---@param request {task: string}
return function(tx, request) return redis.call("HGET", tx.keys.tasks, request.task) or packing.NIL end
