--- A lane is one priority of one queue: a sorted set of jobs that are not due yet, and a stream of
--- jobs that are. Its name is "priority:queue", and then a tab and its kind if it has one.
local collections = require("runtime.collections")
local transaction = require("runtime.transaction")
local turns = require("runtime.turns")
local wakeups = require("runtime.wakeups")

local call = redis.call
local lanes = { LOWEST_LIVE_PRIORITY = -turns.TOP_PRIORITY }

local BACKFILL_OFFSET = 2 * turns.TOP_PRIORITY + 1 -- puts a backfill's lanes below every live one
local WORKERS_TO_ASK = 32

--- Lanes of the last two kinds are "restricted": each is for one task, whose name follows the kind,
--- and only workers that know the task see it.
---@alias LaneKind
---| "returned" # Its jobs came back from a worker, and go first.
---| "limited" # Its jobs have a limit.
---| "unknown" # A worker did not know its task.
---| "suspect" # Its jobs may have crashed a process, and run alone.

---@class Lane
---@field name string
---@field priority integer
---@field queue string
---@field kind LaneKind|""
---@field task string|false
---@field is_backfill boolean
---@field stream string The key of its ready jobs.
---@field is_registered? boolean By this call. jobs.ready explains the other fields.
---@field rank? number
---@field has_new_rank? boolean
---@field arrivals? string[]
---@field arrivals_taken? integer
---@field is_stream_empty? boolean
---@field is_listed? boolean

---@param tx Transaction
---@param name string
---@return Lane
function lanes.get(tx, name)
  local known = transaction.cache(tx, "lanes")
  local lane = known[name]
  if not lane then
    local level, queue, kind, task = string.match(name, "^(-?%d+):([^\t]*)\t?([^\t]*)\t?(.*)$")
    local priority = level + 0
    lane = {
      name = name,
      priority = priority,
      queue = queue,
      kind = kind,
      task = task ~= "" and task,
      is_backfill = priority < lanes.LOWEST_LIVE_PRIORITY,
      stream = tx.keys.ready .. name,
      rank = nil,
      is_listed = nil,
    }
    known[name] = lane
  end
  return lane
end

--- The lane that the job is in, or would be in if nothing held it back.
---@param tx Transaction
---@param job Job
---@return Lane
function lanes.of(tx, job)
  local kind = job.history.lane_kind
  local suffix = ""
  if kind == "unknown" or kind == "suspect" then
    suffix = "\t" .. kind .. "\t" .. job.task
  elseif job.limit or kind then
    suffix = job.limit and "\tlimited" or "\t" .. kind
  end
  local priority = job.run and job.run.group_id and job.priority - BACKFILL_OFFSET or job.priority
  return lanes.get(tx, string.format("%d:", priority) .. job.queue .. suffix)
end

---@param lane Lane
local function member_of(lane) return lane.queue .. "\t" .. lane.name end

--- Notes that the lane is in use, so that lists find it and the upkeep drops it in time.
---@param tx Transaction
---@param lane Lane
function lanes.register(tx, lane)
  if lane.is_registered then return end
  lane.is_registered = true
  if call("ZADD", tx.keys.lanes, tx.real_now, lane.name) == 1 then
    call("ZADD", tx.keys.lanes_by_queue, "0", member_of(lane))
  end
end

---@param tx Transaction
---@param lane Lane
function lanes.unregister(tx, lane)
  lane.is_registered = nil
  call("ZREM", tx.keys.lanes, lane.name)
  call("ZREM", tx.keys.lanes_by_queue, member_of(lane))
end

--- Some of the lanes in use, by queue.
---@param tx Transaction
---@param queue? string Only those of this queue.
---@param cursor? string
---@param count integer
---@return Lane[]
---@return string? cursor For the next part. Nil after the last.
function lanes.some(tx, queue, cursor, count)
  local prefix = queue and queue .. "\t" or ""
  local members, found = collections.with_prefix(tx.keys.lanes_by_queue, prefix, cursor, count), {}
  for i, member in ipairs(members) do
    found[i] = lanes.get(tx, string.match(member, "\t(.*)"))
  end
  return found, members[count]
end

---@param tx Transaction
---@param queue string
function lanes.is_paused(tx, queue)
  if not tx.summary.has_paused_queues then return false end
  local paused = transaction.cache(tx, "paused_queues")
  if paused[queue] == nil then
    paused[queue] = call("SISMEMBER", tx.keys.paused_queues, queue) == 1
  end
  return paused[queue]
end

--- Wakes a worker that can serve the lane.
---@param tx Transaction
---@param lane Lane
function lanes.wake(tx, lane)
  if not lane.task then
    wakeups.send(wakeups.key(tx, lane.is_backfill))
    wakeups.send(wakeups.key(tx, lane.is_backfill, lane.queue))
    return
  end
  -- In a large fleet only a sample is asked, once for each task. The others have their poll.
  local asked = transaction.cache(tx, "tasks_woken")
  if asked[lane.task] or not transaction.spend(tx, 2) then return end
  asked[lane.task] = true
  for _, worker_id in ipairs(call("ZRANDMEMBER", tx.keys.leases, WORKERS_TO_ASK)) do
    if call("SISMEMBER", tx.keys.worker .. worker_id .. ":tasks", lane.task) == 1 then
      wakeups.send(wakeups.key_of_worker(tx, worker_id))
    end
  end
end

return lanes
