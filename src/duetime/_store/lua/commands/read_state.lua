--- The little that a wait for a result needs.
local packing = require("runtime.packing")
local records = require("jobs.records")

--- The reply has the job's `task`, and perhaps its `state` and `large_result`. Or it is nil.
---@param tx Transaction
---@param request {job_id: string}
return function(tx, request)
  local id = request.job_id
  local found, states = records.read(tx, { id })
  local record = unpack(found)
  if not record then return packing.NIL end
  return packing.map(
    { task = records.parse(id, record).task },
    { state = unpack(states), large_result = redis.call("HGET", tx.keys.results, id) }
  )
end
