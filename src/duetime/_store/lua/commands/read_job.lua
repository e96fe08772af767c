--- A job at one instant.
local packing = require("runtime.packing")
local records = require("jobs.records")
local status = require("jobs.status")

--- The reply is its description, or nil.
---@param tx Transaction
---@param request {job_id: string}
return function(tx, request)
  local job = records.load(tx, request.job_id)
  if not job then return packing.NIL end
  return status.describe(tx, job, true)
end
