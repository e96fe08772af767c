--- Adds some tasks to a worker's manifest, and some rules, which are the blobs.
local declarations = require("workers.declarations")
local manifests = require("workers.manifests")
local rules = require("rules.rules")
local workers = require("workers.workers")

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
    manifests.declare_task(tx, profile, name, task)
  end
  for _, packed in ipairs(blobs) do
    declarations.declare(tx, profile, rules.parse(packed))
  end
  return {}
end
