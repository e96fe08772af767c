--- Registers a worker, with its retention. The worker then sends what it declares.
local manifests = require("workers.manifests")
local wakeups = require("runtime.wakeups")
local workers = require("workers.workers")

---@class JoinRequest
---@field profile Profile Without its two times.
---@field exchange integer The number of its last exchange.
---@field age integer Of its supervisor.

local function wakeup_keys(tx, queues, is_backfill)
  if not queues then return { wakeups.key(tx, is_backfill) } end
  local found = {}
  for at, queue in ipairs(queues) do
    found[at] = wakeups.key(tx, is_backfill, queue)
  end
  return found
end

--- The reply is a Membership (see _store/membership.py).
---@param tx Transaction
---@param request JoinRequest
return function(tx, request)
  local profile = request.profile
  if not workers.profile(tx, profile.id) then
    profile.joined_at, profile.born_at = tx.now, tx.real_now - request.age
    workers.store(tx, profile, request.exchange)
    manifests.declare_retention(tx, profile)
  end
  workers.renew(tx, profile)
  return {
    payloads = tx.keys.payloads,
    own_wakeups = { wakeups.key_of_worker(tx, profile.id) },
    live_wakeups = wakeup_keys(tx, profile.queues, false),
    backfill_wakeups = wakeup_keys(tx, profile.queues, true),
  }
end
