--- Jobs that run one at a time, in the order in which they came. Those of one value of a task's
--- `ordered_by` are a *sequence*. Each but the first is blocked, and costs nothing until its turn.
local location = require("jobs.location")
local records = require("jobs.records")

local call = redis.call
local order = {}

--- The caller adds or moves the job. It never goes before the first, which may be running.
---@param tx Transaction
---@param job Job
---@param place? number By default, that of its id.
function order.join(tx, job, place)
  if not job.order then return end
  local key = tx.keys.order .. job.order
  local first, its_place = unpack(call("ZRANGE", key, "0", "0", "WITHSCORES"))
  place = math.max(place or tonumber(job.id, 16), first and its_place + 1 or 0)
  call("ZADD", key, string.format("%d", place), job.id)
  if first then location.add_blocker(job, "order") end
end

--- For a job that has ended, or that the caller is about to move.
---@param tx Transaction
---@param job Job
function order.leave(tx, job)
  if not job.order then return end
  local key = tx.keys.order .. job.order
  local first, second = unpack(call("ZRANGE", key, "0", "1"))
  local following = first == job.id and second and records.load(tx, second)
  if following and location.has_blocker(following, "order") then
    location.remove_blocker(tx, following, "order")
  end
  call("ZREM", key, job.id)
  if location.has_blocker(job, "order") then location.drop_blocker(job, "order") end
end

return order
