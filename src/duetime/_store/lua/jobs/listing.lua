--- Job ids, newest first. No index holds every job, since each job would pay for it. Instead each
--- key that holds jobs is a source, read from its newest end, and the sources are merged by id.
local claims = require("jobs.claims")
local collections = require("runtime.collections")
local lanes = require("jobs.lanes")
local logs = require("jobs.logs")
local ready = require("jobs.ready")
local status = require("jobs.status")

local call = redis.call
local listing = {}

local LANES_AT_ONCE, CLAIMS_AT_ONCE, ITEMS_AT_ONCE, LOG_ENTRIES_AT_ONCE = 200, 1000, 50, 4
local ENDED = { "complete", "failed", "cancelled", "expired" }

---@class Position Where a source goes on. Each kind of source uses some of the fields.
---@field id? string The last job.
---@field score? integer
---@field entry? string
---@field index? integer
---@field worker? string
---@field scan? string

---@class ListItem
---@field id string
---@field position Position
---@field entry? LogEntry For an ended job.

---@class ListCursor
---@field positions? table<string, Position> By source.
---@field lanes? string With many lanes, they are merged a part at a time. This says which part.

---@alias Source fun(position: Position?, count: integer): ListItem[] About `count` items.

--- How many members of a sorted set come before this score and id.
local function count_before(key, score, id)
  local low = call("ZCOUNT", key, "-inf", string.format("(%d", score))
  local high = call("ZCOUNT", key, "-inf", score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if unpack(call("ZRANGE", key, middle, middle)) < id then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

---@param part? "due"|"later" Nil for both.
---@return Source
local function sorted_set(tx, key, part)
  return function(position, count)
    local size = call("ZCARD", key)
    local due = part and size > 0 and call("ZCOUNT", key, "-inf", tx.now) or 0
    local first, stop = part == "later" and due or 0, part == "due" and due or size
    if position then stop = math.min(stop, count_before(key, position.score, position.id)) end
    if stop <= first then return {} end
    local items = {}
    local found = call("ZRANGE", key, math.max(first, stop - count), stop - 1, "WITHSCORES")
    for id, score in collections.pairs(found) do
      table.insert(items, 1, { id = id, position = { score = tonumber(score), id = id } })
    end
    return items
  end
end

---@return Source
local function stream(key)
  return function(position, count)
    local items, from = {}, position and "(" .. position.entry or "+"
    for i, entry in ipairs(call("XREVRANGE", key, from, "-", "COUNT", count)) do
      local id, entry_id = ready.parse_entry(entry)
      items[i] = { id = id, position = { entry = entry_id } }
    end
    return items
  end
end

---@return Source
local function log(tx, ended)
  return function(position)
    local items, key, from = {}, tx.keys.log .. ended, position and position.entry or "+"
    for _, stored in ipairs(call("XREVRANGE", key, from, "-", "COUNT", LOG_ENTRIES_AT_ONCE)) do
      local entry = logs.parse_entry(ended, stored)
      local last = #entry.job_ids
      if position and entry.id == from then last = math.min(last, position.index - 1) end
      for index = last, 1, -1 do
        local after = { entry = entry.id, index = index }
        items[#items + 1] = { id = entry.job_ids[index], position = after, entry = entry }
      end
    end
    return items
  end
end

--- Some running jobs, from the worker and scan cursor in `from` on.
---@param from Position
---@return string[] ids
---@return Position? next_part
local function read_claims(tx, from)
  local worker_ids, ids = call("ZRANGE", tx.keys.leases, "0", "-1"), {}
  table.sort(worker_ids)
  for _, worker_id in ipairs(worker_ids) do
    local scan = worker_id == from.worker and from.scan or nil
    local has_more = worker_id >= (from.worker or "")
    while has_more do
      if #ids >= CLAIMS_AT_ONCE then return ids, { worker = worker_id, scan = scan } end
      local found
      found, scan = collections.scan("SSCAN", claims.key(tx, worker_id), scan, CLAIMS_AT_ONCE)
      for _, id in ipairs(found) do
        ids[#ids + 1] = id
      end
      has_more = scan ~= nil
    end
  end
  return ids
end

---@return Source
local function running(tx)
  return function(position)
    local from, items = position or {}, {}
    local ids, next_part = read_claims(tx, from)
    table.sort(ids)
    for at = #ids, 1, -1 do
      if not from.id or ids[at] < from.id then
        local after = { worker = from.worker, scan = from.scan, id = ids[at] }
        items[#items + 1] = { id = ids[at], position = at == 1 and next_part or after }
      end
    end
    return #items == 0 and next_part and running(tx)(next_part, 0) or items
  end
end

---@param sources table<string, Source>
---@param lane Lane
local function add_lane(tx, sources, lane, wanted)
  local if_due = status.of_lane(tx, lane)
  local part = wanted and (wanted == "scheduled" and "later" or "due")
  if not wanted or wanted == if_due then sources["ready " .. lane.name] = stream(lane.stream) end
  if not wanted or wanted == if_due or wanted == "scheduled" then
    sources["due " .. lane.name] = sorted_set(tx, lane.due, part)
  end
  if not wanted or wanted == "waiting" or wanted == "scheduled" then
    sources["blocked " .. lane.queue] = sorted_set(tx, tx.keys.blocked .. lane.queue, part)
  end
end

---@param cursor ListCursor
---@return table<string, Source>
---@return string? next_lanes
local function sources_for(tx, wanted, queue, cursor)
  local sources = {}
  if not cursor.lanes then
    for _, ended in ipairs(ENDED) do
      if not wanted or wanted == ended then sources["log " .. ended] = log(tx, ended) end
    end
    if not wanted or wanted == "running" then sources.running = running(tx) end
    if wanted and next(sources) then return sources end
  end
  local found, next_lanes = lanes.some(tx, queue, cursor.lanes, LANES_AT_ONCE)
  for _, lane in ipairs(found) do
    add_lane(tx, sources, lane, wanted)
  end
  -- A queue that began in the part before has had its blocked jobs listed.
  if cursor.lanes then sources["blocked " .. string.match(cursor.lanes, "^[^\t]*")] = nil end
  return sources, next_lanes
end

local function is_newer(a, b) return a.items[a.at].id > b.items[b.at].id end

--- Restores a heap, newest on top, in which the source at `at` may be out of order.
local function sink(heap, at)
  while heap[2 * at] do
    local child = 2 * at
    if heap[child + 1] and is_newer(heap[child + 1], heap[child]) then child = child + 1 end
    if not is_newer(heap[child], heap[at]) then return end
    heap[at], heap[child], at = heap[child], heap[at], child
  end
end

---@param tx Transaction
---@param wanted? string A status.
---@param queue? string
---@param cursor ListCursor
---@return fun(): ListItem? next_item
---@return fun(): ListCursor? next_cursor For the items that `next_item` has not given.
function listing.open(tx, wanted, queue, cursor)
  local sources, next_lanes = sources_for(tx, wanted, queue, cursor)
  local heap, positions = {}, cursor.positions or {}
  for name, read in pairs(sources) do
    local items = read(positions[name], 1)
    if #items > 0 then heap[#heap + 1] = { name = name, read = read, items = items, at = 1 } end
  end
  for at = math.floor(#heap / 2), 1, -1 do
    sink(heap, at)
  end

  local function next_item()
    local top = heap[1]
    if not top then return nil end
    local item = top.items[top.at]
    positions[top.name], top.at = item.position, top.at + 1
    if top.at > #top.items then
      top.items, top.at = top.read(item.position, math.min(4 * #top.items, ITEMS_AT_ONCE)), 1
    end
    if #top.items == 0 then
      heap[1] = heap[#heap]
      heap[#heap] = nil
    end
    sink(heap, 1)
    return item
  end

  local function next_cursor()
    if #heap > 0 then return { positions = next(positions) and positions, lanes = cursor.lanes } end
    return next_lanes and { lanes = next_lanes } or nil
  end

  return next_item, next_cursor
end

return listing
