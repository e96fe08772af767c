--- Whether nothing that this worker serves is ready or retrying, nothing runs anywhere, and no
--- group can go on. With many lanes it takes several calls.
local collections = require("runtime.collections")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local timers = require("workers.timers")
local view = require("workers.view")
local workers = require("workers.workers")

local call = redis.call

local LANES_BATCH = 200

---@param tx Transaction
---@param request {worker_id: string, cursor?: string}
---@return {is_busy?: boolean, cursor?: string}
return function(tx, request)
  local worker, keys, busy = workers.load(tx, request.worker_id), tx.keys, { is_busy = true }
  if not worker or tx.summary.wants_timetables then return busy end
  if (timers.next_due(tx) or math.huge) <= tx.now then return busy end
  local groups = call("SCARD", keys.groups_with_status .. "running")
  if groups > call("SCARD", keys.stalled_groups) or call("EXISTS", keys.running) == 1 then
    return busy
  end
  local found = view.of(tx, worker)
  if found.has_others then return busy end
  for _, state in ipairs(found) do
    if ready.count(tx, state.lane) > 0 then return busy end
  end

  local retrying, cursor = collections.scan("HSCAN", keys.retrying, request.cursor, LANES_BATCH)
  for name in collections.pairs(retrying) do
    local lane = lanes.get(tx, name)
    if view.can_run(worker, lane) and not lanes.is_paused(tx, lane.queue) then return busy end
  end
  return { cursor = cursor }
end
