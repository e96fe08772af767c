--- A lane's ready jobs: those in its stream, and behind them the `arrivals` of this call. Arrivals
--- enter the stream when the call ends, so those that an exchange claims never pass through it.
local collections = require("runtime.collections")
local indexes = require("jobs.indexes")
local lanes = require("jobs.lanes")
local transaction = require("runtime.transaction")
local turns = require("runtime.turns")

local call = redis.call
local ready = {}

local NO_LANES = {}
local ALL = "all" -- the field that counts a lane's tombstones

---@param entry table As XRANGE gives it.
---@return string job_id
---@return string entry_id
function ready.parse_entry(entry)
  local entry_id, fields = unpack(entry)
  return select(2, unpack(fields)), entry_id
end

--- Whether the lane has no ready job left. It is known only after `take`.
---@param lane Lane
function ready.is_drained(lane)
  return lane.is_stream_empty and (not lane.arrivals or lane.arrivals_taken == #lane.arrivals)
end

---@param tx Transaction
---@param lane Lane
local function save_lane(tx, lane)
  local arrivals, is_drained = lane.arrivals, ready.is_drained(lane)
  if arrivals and not is_drained then
    for at = lane.arrivals_taken + 1, #arrivals do
      call("XADD", lane.stream, "*", "j", arrivals[at])
    end
    lanes.register(tx, lane)
  end

  if is_drained or lanes.is_paused(tx, lane.queue) then
    indexes.remove(tx, lane)
  else
    local is_new = (lane.has_new_rank or arrivals and not lane.is_listed) and indexes.add(tx, lane)
    if is_new or lane.is_stream_empty then lanes.wake(tx, lane) end
  end
  lane.arrivals, lane.is_stream_empty, lane.is_listed, lane.has_new_rank = nil, nil, nil, nil
end

local function save(tx, changed)
  for _, lane in ipairs(changed) do
    save_lane(tx, lane)
  end
end

--- Has the lane's stream and listing brought up to date when the call ends.
---@param tx Transaction
---@param lane Lane
function ready.touch(tx, lane)
  local changed = transaction.cache(tx, "ready", save)
  if not changed[lane] then
    changed[lane], changed[#changed + 1] = true, lane
  end
end

--- The lanes that have been touched, and that an index may not show yet.
---@param tx Transaction
---@return Lane[]
function ready.touched(tx) return tx.caches.ready or NO_LANES end

--- Returned jobs have waited once already, so their lanes go before their equals.
local function rank_for(tx, lane)
  if lane.kind == "returned" then return turns.first_rank(lane.priority) end
  return turns.last_rank(tx, lane.priority)
end

--- Puts the lane behind its equals.
---@param tx Transaction
---@param lane Lane
function ready.end_turn(tx, lane)
  lane.rank, lane.has_new_rank = rank_for(tx, lane), true
  ready.touch(tx, lane)
end

---@param tx Transaction
---@param lane Lane
---@param ids string[] The list is the lane's from now on.
function ready.add(tx, lane, ids)
  local arrivals = lane.arrivals
  if arrivals then
    for i = 1, #ids do
      arrivals[#arrivals + 1] = ids[i]
    end
  else
    lane.arrivals, lane.arrivals_taken, lane.rank = ids, 0, lane.rank or rank_for(tx, lane)
    ready.touch(tx, lane)
  end
end

local function count_tombstone(tx, lane, id, change)
  collections.count(tx.keys.tombstones .. lane.name, id, change)
  collections.count(tx.keys.tombstones .. lane.name, ALL, change)
  transaction.count(tx, "tombstones", change)
end

--- A stream entry cannot be found by its job's id, so it stays, with a tombstone.
---@param tx Transaction
---@param lane Lane
---@param id string
function ready.remove(tx, lane, id) count_tombstone(tx, lane, id, 1) end

---@param tx Transaction
---@param lane Lane
---@param id string
function ready.has_tombstone(tx, lane, id)
  return call("HEXISTS", tx.keys.tombstones .. lane.name, id) == 1
end

local function count_tombstones(tx, lane)
  if not tx.summary.tombstones then return 0 end
  return tonumber(call("HGET", tx.keys.tombstones .. lane.name, ALL)) or 0
end

local function without_tombstones(tx, lane, ids)
  if #ids == 0 or count_tombstones(tx, lane) == 0 then return ids end
  local kept = {}
  for _, id in ipairs(ids) do
    if ready.has_tombstone(tx, lane, id) then
      count_tombstone(tx, lane, id, -1)
    else
      kept[#kept + 1] = id
    end
  end
  return kept
end

local function pop_stream(lane, count)
  -- One entry more shows whether any is left.
  local entries, ids = call("XRANGE", lane.stream, "-", "+", "COUNT", count + 1), {}
  for i = 1, math.min(#entries, count) do
    ids[i] = ready.parse_entry(entries[i])
  end
  lane.is_stream_empty = #entries <= count
  if not lane.is_stream_empty then
    call("XTRIM", lane.stream, "MINID", (select(2, ready.parse_entry(entries[count + 1]))))
  elseif #entries > 0 then
    call("XTRIM", lane.stream, "MAXLEN", "0")
  end
  return ids
end

--- Removes the lane's first `count` entries, and returns the ids of those without a tombstone.
---@param tx Transaction
---@param lane Lane
---@param count integer
---@return string[]
function ready.take(tx, lane, count)
  ready.touch(tx, lane)
  local ids, arrivals = lane.is_stream_empty and {} or pop_stream(lane, count), lane.arrivals
  if arrivals then
    local first = lane.arrivals_taken + 1
    lane.arrivals_taken = math.min(#arrivals, lane.arrivals_taken + count - #ids)
    for at = first, lane.arrivals_taken do
      ids[#ids + 1] = arrivals[at]
    end
  end
  return without_tombstones(tx, lane, ids)
end

---@param tx Transaction
---@param lane Lane
function ready.count(tx, lane)
  local arrivals = lane.arrivals and #lane.arrivals - lane.arrivals_taken or 0
  return call("XLEN", lane.stream) + arrivals - count_tombstones(tx, lane)
end

--- For a lane that has no ready job, though it may have entries with tombstones.
---@param tx Transaction
---@param lane Lane
function ready.drop(tx, lane)
  transaction.count(tx, "tombstones", -count_tombstones(tx, lane))
  call("UNLINK", lane.stream, tx.keys.tombstones .. lane.name)
  lane.arrivals, lane.is_stream_empty = nil, true
  ready.touch(tx, lane)
end

return ready
