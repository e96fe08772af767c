--- A lane is one priority of one queue: a sorted set of jobs that are not due yet, and a stream of
--- jobs that are. Its name is "priority:queue", and then a tab and its kind if it has one.
local collections = require("runtime.collections")
local transaction = require("runtime.transaction")
local turns = require("runtime.turns")
local wakeups = require("runtime.wakeups")

local call = redis.call
local lanes = { LOWEST_LIVE_PRIORITY = -turns.TOP_PRIORITY }

--- The scope of workers that serve every queue. Any other scope is a queue's name.
lanes.EVERY_QUEUE = ""

local BACKFILL_OFFSET = 2 * turns.TOP_PRIORITY + 1 -- puts a backfill's lanes below every live one
local WORKERS_TO_ASK = 32

--- Lanes of the last five kinds are "restricted": each is for one task, whose name follows the
--- kind, and only workers that know the task see it.
---@alias LaneKind
---| "returned" # Its jobs came back from a worker, and go first.
---| "limited" # Its jobs have a limit.
---| "unknown" # A worker did not know its task.
---| "unfit" # Its jobs did not fit a worker. Their cause follows the task.
---| "large" # A worker had no room for the arguments of its jobs.
---| "suspect" # Its jobs have lost two processes, and run a few at a time.
---| "quarantine" # They have lost three, and run one at a time.

---@class Lane All that follows from its name, so it never changes.
---@field name string
---@field priority integer
---@field queue string
---@field kind LaneKind|""
---@field task string|false
---@field listed_as string|false Its task, and the cause if it has one.
---@field is_backfill boolean
---@field due string The key of its scheduled jobs.
---@field stream string The key of its ready jobs.
---@field index string The key where workers of every queue find it (see jobs.indexes).
---@field queue_index string The same for workers that named its queue.
---@field wakeup string The key on which workers of every queue wait for it.
---@field queue_wakeup string The same for workers that named its queue.

-- A namespace's lanes are kept from call to call, unless they are many.
local MOST_KEPT = 100
local by_keys = setmetatable({}, { __mode = "k" })

--- The sorted set of the ready lanes in this scope. Restricted lanes have one for each task.
---@param tx Transaction
---@param scope string
---@param kind? LaneKind|""
---@param task? string|false
function lanes.index_key(tx, scope, kind, task)
  if task then return tx.keys.restricted_lanes .. kind .. "\t" .. scope .. "\t" .. task end
  return scope == lanes.EVERY_QUEUE and tx.keys.ready_lanes or tx.keys.ready_lanes .. ":" .. scope
end

---@return Lane
local function parse(tx, name)
  local level, queue, kind, listed_as = string.match(name, "^(-?%d+):([^\t]*)\t?([^\t]*)\t?(.*)$")
  local is_backfill = level + 0 < lanes.LOWEST_LIVE_PRIORITY
  listed_as = listed_as ~= "" and listed_as
  return {
    name = name,
    priority = level + 0,
    queue = queue,
    kind = kind,
    task = listed_as and string.match(listed_as, "^[^\t]*"),
    listed_as = listed_as,
    is_backfill = is_backfill,
    due = tx.keys.due .. name,
    stream = tx.keys.ready .. name,
    index = lanes.index_key(tx, lanes.EVERY_QUEUE, kind, listed_as),
    queue_index = lanes.index_key(tx, queue, kind, listed_as),
    wakeup = wakeups.key(tx, is_backfill),
    queue_wakeup = wakeups.key(tx, is_backfill, queue),
  }
end

--- Within a call, one name always gives the same table.
---@param tx Transaction
---@param name string
---@return Lane
function lanes.get(tx, name)
  local known = tx.lanes or by_keys[tx.keys] or { count = 0 }
  tx.lanes = known
  if not known[name] then
    known[name], known.count = parse(tx, name), known.count + 1
    by_keys[tx.keys] = known.count <= MOST_KEPT and known or nil
  end
  return known[name]
end

--- The lane that the job is in, or would be in if nothing held it back.
---@param tx Transaction
---@param job Job
---@return Lane
function lanes.of(tx, job)
  local kind = job.history.lane_kind
  local suffix = ""
  if kind and kind ~= "returned" then
    suffix = "\t" .. kind .. "\t" .. job.task
    if kind == "unfit" then suffix = suffix .. "\t" .. job.history.misfit.cause end
  elseif job.limit or kind then
    suffix = job.limit and "\tlimited" or "\t" .. kind
  end
  local priority = job.run and job.run.group_id and job.priority - BACKFILL_OFFSET or job.priority
  return lanes.get(tx, string.format("%d:%s%s", priority, job.queue, suffix))
end

---@param lane Lane
local function member_of(lane) return lane.queue .. "\t" .. lane.name end

--- Notes that the lane is in use, so that lists find it and the upkeep drops it in time.
---@param tx Transaction
---@param lane Lane
function lanes.register(tx, lane)
  local registered = transaction.cache(tx, "registered_lanes")
  if not registered[lane] and call("ZADD", tx.keys.lanes, tx.real_now, lane.name) == 1 then
    call("ZADD", tx.keys.lanes_by_queue, "0", member_of(lane))
  end
  registered[lane] = true
end

---@param tx Transaction
---@param lane Lane
function lanes.unregister(tx, lane)
  transaction.cache(tx, "registered_lanes")[lane] = nil
  call("ZREM", tx.keys.lanes, lane.name)
  call("ZREM", tx.keys.lanes_by_queue, member_of(lane))
  call("UNLINK", lane.queue_wakeup)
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

--- In a large fleet only a sample is asked, once for each task. The others have their poll.
local function wake_workers_that_know(tx, task)
  local asked = transaction.cache(tx, "tasks_woken")
  if asked[task] or not transaction.spend(tx, 2) then return end
  asked[task] = true
  for _, worker_id in ipairs(call("ZRANDMEMBER", tx.keys.leases, WORKERS_TO_ASK)) do
    if call("SISMEMBER", tx.keys.worker .. worker_id .. ":tasks", task) == 1 then
      wakeups.send(wakeups.key_of_worker(tx, worker_id))
    end
  end
end

--- Wakes a worker that can serve the lane.
---@param tx Transaction
---@param lane Lane
function lanes.wake(tx, lane)
  if lane.task then return wake_workers_that_know(tx, lane.task) end
  wakeups.send(lane.wakeup)
  if tx.summary.has_queue_workers then wakeups.send(lane.queue_wakeup) end
end

return lanes
