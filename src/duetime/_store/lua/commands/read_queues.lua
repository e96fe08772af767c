--- The jobs of each queue by status, and how late its oldest ready job is. With many queues it
--- takes several calls, whose counts the client adds up.
local collections = require("runtime.collections")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local records = require("jobs.records")
local stats = require("jobs.stats")
local status = require("jobs.status")

local call = redis.call

local BATCH = 200
local HEAD_ENTRIES = 20 -- how far to look past tombstones

---@class QueuesCursor A part that is done is nil.
---@field lanes? string Empty at first.
---@field running? string
---@field paused? string

--- Since when a job of the lane has waited for a worker. A wait for a limit does not count.
---@param lane Lane
local function waiting_since(tx, lane)
  for _, count in ipairs({ 1, HEAD_ENTRIES }) do
    for _, entry in ipairs(call("XRANGE", lane.stream, "-", "+", "COUNT", count)) do
      local id = ready.parse_entry(entry)
      local job = not ready.has_tombstone(tx, lane, id) and records.load(tx, id)
      if job then return ready.admitted_at(entry) or job.history.due end
    end
  end
  return collections.first_score(lane.due) or tx.now
end

--- While no worker runs, nothing admits the jobs that come due.
---@param lane Lane
local function unadmitted_since(tx, lane)
  local first_due = collections.first_score(tx.keys.blocked .. lane.queue)
  return first_due and tx.summary.agenda_due_at and math.max(first_due, tx.summary.agenda_due_at)
end

local function add_sorted_set(tx, queue, key, if_due)
  local size = call("ZCARD", key)
  local due = size > 0 and call("ZCOUNT", key, "-inf", tx.now) or 0
  queue[if_due], queue.scheduled = queue[if_due] + due, queue.scheduled + size - due
  return due
end

---@param lane Lane
local function add_lane(tx, queue, lane)
  local if_due, in_stream = status.of_lane(tx, lane), ready.count(tx, lane)
  local due = in_stream + add_sorted_set(tx, queue, lane.due, if_due)
  queue[if_due] = queue[if_due] + in_stream
  if lane.is_backfill then return end -- its runs are meant to wait
  local since = due > 0 and waiting_since(tx, lane)
    or lane.kind == "limited" and unadmitted_since(tx, lane)
  queue.lateness = math.max(queue.lateness, tx.now - (since or tx.now))
end

---@param tx Transaction
---@param cursor QueuesCursor
---@return {queues: table[], cursor?: QueuesCursor}
return function(tx, cursor)
  local queues, by_name, found = {}, {}, {}
  local function queue_named(name)
    if not by_name[name] then
      by_name[name] = { name = name, scheduled = 0, ready = 0, waiting = 0, lateness = 0 }
      queues[#queues + 1] = by_name[name]
    end
    return by_name[name]
  end

  if cursor.lanes == "" then -- an empty queue that has statistics does not vanish
    for _, name in ipairs(call("HKEYS", tx.keys.totals)) do
      if name ~= stats.OTHER then queue_named(name) end
    end
  end
  if cursor.lanes then
    local last_queue = string.match(cursor.lanes, "^[^\t]*")
    found, cursor.lanes = lanes.some(tx, nil, cursor.lanes ~= "" and cursor.lanes or nil, BATCH)
    for _, lane in ipairs(found) do
      local queue = queue_named(lane.queue)
      if lane.queue ~= last_queue then
        add_sorted_set(tx, queue, tx.keys.blocked .. lane.queue, "waiting")
      end
      add_lane(tx, queue, lane)
      last_queue = lane.queue
    end
  end
  if cursor.running then
    found, cursor.running = collections.scan("HSCAN", tx.keys.running, cursor.running, BATCH)
    for name, count in collections.pairs(found) do
      queue_named(name).running = tonumber(count)
    end
  end
  if cursor.paused then
    found, cursor.paused = collections.scan("SSCAN", tx.keys.paused_queues, cursor.paused, BATCH)
    for _, name in ipairs(found) do
      queue_named(name).paused = true
    end
  end
  return { queues = queues, cursor = next(cursor) and cursor or nil }
end
