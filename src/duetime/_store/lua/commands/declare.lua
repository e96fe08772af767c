--- Publishes some of a worker's tasks, with their limits, and some of its rules, which are the
--- blobs.
local declarations = require("workers.declarations")
local limits = require("flow.limits")
local records = require("jobs.records")
local rules = require("rules.rules")
local workers = require("workers.workers")

local call = redis.call

--- Jobs may still wait under the task's own limit after a deploy has removed or named it. They get
--- the numbers of the limit that the task has now, if any.
local function declare_limits(tx, task_name, stored_limit)
  local own_name = "task:" .. task_name
  local limit = stored_limit and records.parse_limit(stored_limit)
    or { name = "", value = "", concurrency = 0, starts = 0, period = 0 }
  if stored_limit then limits.declare(tx, limit) end
  if limit.name ~= own_name and call("HEXISTS", tx.keys.limits, own_name) == 1 then
    limit.name = own_name
    limits.declare(tx, limit)
  end
end

--- It refuses with "lease_lost".
---@param tx Transaction
---@param request {worker_id: string, tasks: table<string, {limit?: table}>}
---@param blobs string[]
---@return Answer
return function(tx, request, blobs)
  local profile = workers.profile(tx, request.worker_id)
  if not profile then return { refusal = "lease_lost" } end
  workers.renew(tx, profile) -- nothing else does until the worker has declared everything
  for name, task in pairs(request.tasks) do
    call("SADD", tx.keys.worker .. profile.id .. ":tasks", name)
    call("HSET", tx.keys.tasks, name, cmsgpack.pack(task))
    declare_limits(tx, name, task.limit)
  end
  for _, packed in ipairs(blobs) do
    declarations.declare(tx, profile, rules.parse(packed))
  end
  return {}
end
