--- Some of the jobs that a job waits or has waited for.
local pins = require("jobs.pins")

---@param tx Transaction
---@param request {job_id: string, from: integer, count: integer}
---@return {ids: string[]}
return function(tx, request)
  return { ids = pins.some(tx, request.job_id, request.from, request.count) }
end
