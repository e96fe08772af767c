--- Cancels the unfinished job that holds a key, and its follow-up.
local cancelling = require("flow.cancelling")
local records = require("jobs.records")
local unique = require("flow.unique")

--- The answer has its `job_id`, if there was one.
---@param tx Transaction
---@param request {task: string, aliases: string[], key: string}
---@return Answer
return function(tx, request)
  local id = unique.find_unfinished(tx, request.task, request.key, request.aliases)
  local job = id and records.load(tx, id)
  return { job_id = job and cancelling.cancel(tx, job) == "done" and id or nil }
end
