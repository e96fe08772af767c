--- Hides a queue's lanes from workers, or shows them again.
local pausing = require("jobs.pausing")

---@param tx Transaction
---@param request {queue: string, is_paused: boolean}
---@return Answer
return function(tx, request)
  return { unfinished = pausing.set_paused(tx, request.queue, request.is_paused) }
end
