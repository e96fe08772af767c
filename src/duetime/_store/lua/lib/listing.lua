-- Job ids, newest first. No index holds every job, since each would pay for it. Instead each place
-- where jobs are kept is a source, read from its newest end, and the sources are merged by id.
-- A source's `read(position, count)` returns about so many items: {id, position after it, log status, when}.
local listing = {}
local lanes = lib.lanes
local CHUNK = 50

-- How many members of a sorted set come before this score and id.
local function count_before(key, score, id)
  local low, high = call("ZCOUNT", key, "-inf", "(" .. score), call("ZCOUNT", key, "-inf", score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if call("ZRANGE", key, middle, middle)[1] < id then low = middle + 1 else high = middle end
  end
  return low
end

-- `part` is "due", "later", or nil for both.
local function sorted_set(key, part)
  return function(position, count)
    local size = call("ZCARD", key)
    local due = part and size > 0 and call("ZCOUNT", key, "-inf", now) or 0
    local first, stop = part == "later" and due or 0, part == "due" and due or size
    if position then stop = math.min(stop, count_before(key, position[1], position[2])) end
    local found = stop > first and call("ZRANGE", key, math.max(first, stop - count), stop - 1, "WITHSCORES") or {}
    local items = {}
    for i = #found - 1, 1, -2 do
      items[#items + 1] = { found[i], { string.format("%d", found[i + 1]), found[i] } }
    end
    return items
  end
end

local function stream(key)
  return function(position, count)
    local items = {}
    for i, entry in ipairs(call("XREVRANGE", key, position and "(" .. position or "+", "-", "COUNT", count)) do
      items[i] = { entry[2][2], entry[1] }
    end
    return items
  end
end

local function log(status)
  return function(position)
    local items = {}
    for _, entry in ipairs(call("XREVRANGE", keys.log .. status, position and position[1] or "+", "-", "COUNT", 4)) do
      local ended_at, _, ids = lib.retention.parse_entry(entry)
      for i = position and position[1] == entry[1] and math.min(position[2] - 1, #ids) or #ids, 1, -1 do
        items[#items + 1] = { ids[i], { entry[1], i }, status, ended_at }
      end
    end
    return items
  end
end

local function claims(position)
  local items = {}
  for _, worker in ipairs(lib.workers.keys()) do
    for _, id in ipairs(call("HKEYS", worker .. ":claims")) do
      if not position or id < position then items[#items + 1] = { id, id } end
    end
  end
  table.sort(items, function(a, b) return a[1] > b[1] end)
  return items
end

local function sources_for(status, queue)
  local sources = {}
  for _, ended in ipairs({ "complete", "failed", "cancelled", "expired" }) do
    if not status or status == ended then sources["log " .. ended] = log(ended) end
  end
  if not status or status == "running" then sources.claims = claims end
  for _, lane in ipairs(lanes.all(queue)) do
    local if_due = (lane.hold == "unknown" or lanes.is_paused(lane.queue)) and "waiting" or "ready"
    local part = status and (status == "scheduled" and "later" or "due")
    if not status or status == if_due then sources["stream " .. lane.name] = stream(lane.ready) end
    if not status or status == if_due or status == "scheduled" then
      sources["zset " .. lane.name] = sorted_set(lane.due, part)
    end
    if not status or status == "waiting" or status == "scheduled" then
      sources["zset of blocked " .. lane.queue] = sorted_set(keys.blocked .. lane.queue, part)
    end
  end
  return sources
end

local function is_newer(a, b)
  return a.items[a.at][1] > b.items[b.at][1]
end

-- Restores a heap, newest on top, in which the source at `at` may be out of place.
local function sink(heap, at)
  while heap[2 * at] do
    local child = heap[2 * at + 1] and is_newer(heap[2 * at + 1], heap[2 * at]) and 2 * at + 1 or 2 * at
    if not is_newer(heap[child], heap[at]) then return end
    heap[at], heap[child], at = heap[child], heap[at], child
  end
end

-- Returns a function that gives the next item, or nil. It moves `cursor`: source -> position.
function listing.open(status, queue, cursor)
  local heap = {}
  for name, read in pairs(sources_for(status, queue)) do
    local items = read(cursor[name], 1)
    if items[1] then heap[#heap + 1] = { name = name, read = read, items = items, at = 1 } end
  end
  for at = math.floor(#heap / 2), 1, -1 do
    sink(heap, at)
  end
  return function()
    local top = heap[1]
    if not top then return nil end
    local item = top.items[top.at]
    cursor[top.name], top.at = item[2], top.at + 1
    if not top.items[top.at] then top.items, top.at = top.read(item[2], math.min(4 * #top.items, CHUNK)), 1 end
    if not top.items[1] then
      heap[1] = heap[#heap]
      heap[#heap] = nil
    end
    sink(heap, 1)
    return item
  end
end

return listing
