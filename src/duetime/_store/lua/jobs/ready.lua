--- A lane's ready jobs: those in its stream, and behind them the arrivals of this call. Arrivals
--- enter the stream when the call ends, so those that an exchange claims never pass through it.
local collections = require("runtime.collections")
local indexes = require("jobs.indexes")
local lanes = require("jobs.lanes")
local transaction = require("runtime.transaction")
local turns = require("runtime.turns")

local call = redis.call
local ready = {}

local ALL = "all" -- the field that counts a lane's tombstones
local ENTRY_ID, ENTRY_FIELDS, FIELD_VALUE, ADMITTED_VALUE = 1, 2, 2, 4 -- in a stream's reply

---@class ReadyLane What this call knows of a lane's ready jobs, and what it has to store.
---@field lane Lane
---@field rank? number As listed, or as it is to be listed.
---@field listing? "found"|"moved"|"kept" It was found in an index, is to get a new rank there, or
---is to stay there even if it has run dry.
---@field arrivals? string[]
---@field taken integer How many of the arrivals have been taken.
---@field is_stream_empty boolean It is known to be.
---@field is_drained boolean It is known to have no ready job.

---@param entry table As XRANGE gives it.
---@return string job_id
---@return string entry_id
function ready.parse_entry(entry) return entry[ENTRY_FIELDS][FIELD_VALUE], entry[ENTRY_ID] end

--- When its limit admitted the job, if it has one.
---@param entry table
function ready.admitted_at(entry) return tonumber(entry[ENTRY_FIELDS][ADMITTED_VALUE]) end

--- Returned jobs have waited once already, so their lanes go before their equals.
---@param tx Transaction
---@param lane Lane
function ready.next_rank(tx, lane)
  if lane.kind == "returned" then return turns.first_rank(lane.priority) end
  return turns.last_rank(tx, lane.priority)
end

---@param tx Transaction
---@param state ReadyLane
local function save_lane(tx, state)
  local lane, arrivals, listing = state.lane, state.arrivals, state.listing
  local has_arrivals = arrivals and state.taken < #arrivals
  if arrivals and has_arrivals then
    local admitted = lane.kind == "limited" and string.format("%d", tx.now)
    for at = state.taken + 1, #arrivals do
      if admitted then
        call("XADD", lane.stream, "*", "j", arrivals[at], "admitted", admitted)
      else
        call("XADD", lane.stream, "*", "j", arrivals[at])
      end
    end
  end

  if lanes.is_paused(tx, lane.queue) then
    indexes.remove(tx, lane)
    if has_arrivals then lanes.register(tx, lane) end
  elseif state.is_drained then
    if listing ~= "kept" then indexes.remove(tx, lane) end
  else
    local is_missing = has_arrivals and not listing and not call("ZSCORE", lane.index, lane.name)
    if is_missing or listing == "moved" then
      indexes.put(tx, lane, state.rank or ready.next_rank(tx, lane))
    end
    -- Also a worker that leaves jobs behind passes the wake-up on.
    if has_arrivals or listing == "moved" or not lane.task then lanes.wake(tx, lane) end
  end
end

local function save(tx, opened)
  for at = 1, #opened do
    save_lane(tx, opened[at])
  end
end

--- The lane's stream and listing are brought up to date when the call ends.
---@param tx Transaction
---@param lane Lane
---@return ReadyLane
function ready.open(tx, lane)
  local opened = transaction.cache(tx, "ready", save)
  local state = opened[lane]
  if not state then
    state = {
      lane = lane,
      rank = nil,
      listing = nil,
      taken = 0,
      is_stream_empty = false,
      is_drained = false,
    }
    opened[lane], opened[#opened + 1] = state, state
  end
  return state
end

--- Puts the lane behind its equals.
---@param tx Transaction
---@param state ReadyLane
function ready.end_turn(tx, state)
  state.rank, state.listing = ready.next_rank(tx, state.lane), "moved"
end

--- The list of the lane's arrivals. The caller must add to it.
---@param tx Transaction
---@param lane Lane
---@return string[]
function ready.arrivals(tx, lane)
  local state = ready.open(tx, lane)
  state.arrivals, state.is_drained = state.arrivals or {}, false
  return state.arrivals
end

---@param tx Transaction
---@param lane Lane
---@param ids string[]
function ready.add(tx, lane, ids)
  local arrivals = ready.arrivals(tx, lane)
  for i = 1, #ids do
    arrivals[#arrivals + 1] = ids[i]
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

--- Removes the lane's first `count` entries, and returns the ids of those without a tombstone.
---@param tx Transaction
---@param state ReadyLane
---@param count integer
---@return string[]
function ready.take(tx, state, count)
  local stream, arrivals, ids = state.lane.stream, state.arrivals, {}
  if not state.is_stream_empty then
    -- One entry more shows whether any is left.
    local entries = call("XRANGE", stream, "-", "+", "COUNT", count + 1)
    local first_left = entries[count + 1]
    for i = 1, first_left and count or #entries do
      ids[i] = entries[i][ENTRY_FIELDS][FIELD_VALUE]
    end
    if first_left then
      call("XTRIM", stream, "MINID", first_left[ENTRY_ID])
    elseif #entries > 0 then
      call("XTRIM", stream, "MAXLEN", "0")
    end
    state.is_stream_empty = not first_left
  end
  while arrivals and #ids < count and state.taken < #arrivals do
    state.taken = state.taken + 1
    ids[#ids + 1] = arrivals[state.taken]
  end
  state.is_drained = state.is_stream_empty and not (arrivals and state.taken < #arrivals)
  return tx.summary.tombstones and without_tombstones(tx, state.lane, ids) or ids
end

---@param tx Transaction
---@param lane Lane
function ready.count(tx, lane)
  local state = tx.caches.ready and tx.caches.ready[lane] ---@type ReadyLane?
  local arrivals = state and state.arrivals and #state.arrivals - state.taken or 0
  return call("XLEN", lane.stream) + arrivals - count_tombstones(tx, lane)
end

--- For a lane that has no ready job, though it may have entries with tombstones.
---@param tx Transaction
---@param lane Lane
function ready.drop(tx, lane)
  transaction.count(tx, "tombstones", -count_tombstones(tx, lane))
  call("UNLINK", lane.stream, tx.keys.tombstones .. lane.name)
  indexes.remove(tx, lane)
  local state = ready.open(tx, lane)
  state.arrivals, state.taken, state.listing = nil, 0, nil
  state.is_stream_empty, state.is_drained = true, true
end

return ready
