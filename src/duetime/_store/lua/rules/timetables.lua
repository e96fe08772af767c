--- The boundaries of a schedule's windows. Lua cannot compute cron times, so Python supplies them
--- in timetables: the firings of one span of time, with the one before it and the one after.
--- A look-up gives nil if its timetable is missing. So callers look up all that they need before
--- they change anything, and then `wait`.
local agenda = require("runtime.agenda")
local collections = require("runtime.collections")
local transaction = require("runtime.transaction")
local wakeups = require("runtime.wakeups")

local call = redis.call
local timetables = {}

local KEPT_AFTER_ITS_SPAN, LONGEST_KEPT = 10 * 1000, 24 * 3600 * 1000
local WANTED_AT_ONCE, SWEEP_BATCH = 50, 100

---@class Timing Either `every`, or the other three.
---@field every? integer
---@field cron? string
---@field tz? string
---@field page_span? integer The span of each of its timetables.

---@return integer[]? firings
local function timetable_at(tx, timing, at)
  local from = at - at % timing.page_span
  local name =
    string.format("%d\t%d\t%s\t%s", from, from + timing.page_span, timing.tz, timing.cron)
  local known = transaction.cache(tx, "timetables")
  if not known[name] then
    local packed = call("HGET", tx.keys.timetables, name)
    if not packed then
      tx.missing_timetable = name
      return nil
    end
    known[name] = cmsgpack.unpack(packed)
  end
  return known[name]
end

---@param tx Transaction
---@param timing Timing
---@param at integer
---@return integer? floor The last boundary at or before `at`.
---@return integer? next The first one after it.
function timetables.around(tx, timing, at)
  if timing.every then
    local floor = at - at % timing.every
    return floor, floor + timing.every
  end
  local firings, i = timetable_at(tx, timing, at), 2
  if not firings then return nil end
  while firings[i] <= at do
    i = i + 1
  end
  return firings[i - 1], firings[i]
end

---@return integer?
function timetables.floor(tx, timing, at) return (timetables.around(tx, timing, at)) end

---@return integer?
function timetables.next(tx, timing, at) return (select(2, timetables.around(tx, timing, at))) end

local function event_of(name) return "timetable\t" .. name end

--- Has the item come up again once a worker has computed the timetable that was missing.
---@param tx Transaction
---@param item string
---@return nil due_at So that a handler can return it.
function timetables.wait(tx, item)
  local name = assert(tx.missing_timetable)
  if call("SADD", tx.keys.wanted_timetables, name) == 1 then wakeups.send_to_any_worker(tx) end
  tx.summary.wants_timetables = true
  agenda.wait_for(tx, event_of(name), item)
end

---@param tx Transaction
---@return string[]? names
function timetables.wanted(tx)
  if not tx.summary.wants_timetables then return nil end
  return call("SRANDMEMBER", tx.keys.wanted_timetables, WANTED_AT_ONCE)
end

---@param tx Transaction
---@param name string
---@param firings integer[]
function timetables.store(tx, name, firings)
  local time_left = tonumber(string.match(name, "\t(-?%d+)")) - tx.now
  local kept_for = KEPT_AFTER_ITS_SPAN + math.max(0, math.min(time_left, LONGEST_KEPT))
  call("HSET", tx.keys.timetables, name, cmsgpack.pack(firings))
  call("ZADD", tx.keys.timetable_expiries, tx.real_now + kept_for, name)
  call("SREM", tx.keys.wanted_timetables, name)
  tx.summary.wants_timetables = call("EXISTS", tx.keys.wanted_timetables) == 1 or nil
  agenda.announce(tx, event_of(name))
end

---@param tx Transaction
---@return boolean has_more
function timetables.sweep(tx)
  local names = collections.pop_scored_up_to(tx.keys.timetable_expiries, tx.real_now, SWEEP_BATCH)
  if #names > 0 then call("HDEL", tx.keys.timetables, unpack(names)) end
  return #names == SWEEP_BATCH
end

return timetables
