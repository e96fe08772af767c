--- Cancels some of a queue's jobs that no worker has.
local finish = require("jobs.finish")
local lanes = require("jobs.lanes")
local location = require("jobs.location")
local ready = require("jobs.ready")
local records = require("jobs.records")

local call = redis.call

local LANES_BATCH = 100

--- `cursor` says which of the queue's lanes are done. It is in the reply while more may be left.
---@param tx Transaction
---@param request {queue: string, most: integer, cursor?: string}
---@return {cancelled: integer, has_more: boolean, cursor?: string}
return function(tx, request)
  local left, cancelled = request.most, 0
  local function cancel(ids, taken_from)
    for _, id in ipairs(ids) do
      local job = records.load(tx, id)
      if job and location.is_queued(job) then
        job.taken_from = taken_from
        finish.job(tx, job, "cancelled")
        cancelled = cancelled + 1
      end
    end
  end
  local function cancel_first_of(key)
    local ids = left > 0 and call("ZRANGE", key, "0", left - 1) or {}
    cancel(ids)
    if #ids > 0 then call("ZREM", key, unpack(ids)) end -- any whose record is gone
    left = left - #ids
  end

  -- Blocked jobs go first, or cancelling the others would set them free.
  cancel_first_of(tx.keys.blocked .. request.queue)
  local found, cursor = lanes.some(tx, request.queue, request.cursor, LANES_BATCH)
  for _, lane in ipairs(found) do
    cancel_first_of(lane.due)
    local count = math.min(left, call("XLEN", lane.stream))
    if count > 0 then cancel(ready.take(tx, ready.open(tx, lane), count), lane) end
    left = left - count
  end
  if left == 0 then cursor = request.cursor end
  return { cancelled = cancelled, has_more = left == 0 or cursor ~= nil, cursor = cursor }
end
