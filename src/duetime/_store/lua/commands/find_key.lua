--- Finds the unfinished job of a task that holds a key.
local unique = require("flow.unique")

---@param tx Transaction
---@param request {task: string, aliases: string[], key: string}
---@return Answer
return function(tx, request)
  return { job_id = unique.find_unfinished(tx, request.task, request.key, request.aliases) }
end
