--- Extends the leases of those workers that still have one.
local timers = require("workers.timers")
local workers = require("workers.workers")

---@param tx Transaction
---@param request {worker_ids: string[]}
---@return Answer
return function(tx, request)
  local has_renewed = false
  for _, id in ipairs(request.worker_ids) do
    local profile = workers.profile(tx, id)
    if profile then workers.renew(tx, profile) end
    has_renewed = has_renewed or profile ~= nil
  end
  -- Heartbeats show that the server is in reach even while every event loop is blocked.
  if has_renewed and timers.is_upkeep_due(tx) then require("workers.upkeep").run(tx) end
  return {}
end
