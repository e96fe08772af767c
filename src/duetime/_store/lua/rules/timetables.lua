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
local WANTED_AT_ONCE, SWEEP_BATCH, ASK_AGAIN_AFTER = 50, 100, 2000

---@class Timing Either `every` or `cron`, each with the fields that follow it.
---@field every? integer
---@field origin? integer One of its boundaries. By default, the epoch.
---@field cron? string
---@field tz? string
---@field skip? string
---@field page_span? integer The span of each of its timetables.

---@class Timetable
---@field firings integer[]
---@field period integer The usual length of the schedule's windows.

---@return Timetable|false
local function timetable_at(tx, timing, at)
  local from = at - at % timing.page_span
  local to, skip = from + timing.page_span, timing.skip and "\t" .. timing.skip or ""
  local name = string.format("%d\t%d\t%s\t%s", from, to, timing.tz, timing.cron) .. skip
  local known = transaction.cache(tx, "timetables")
  if known[name] == nil then
    local packed = call("HGET", tx.keys.timetables, name)
    known[name] = packed and cmsgpack.unpack(packed)
  end
  if not known[name] then tx.missing_timetable = name end
  return known[name]
end

--- Lets this call use timetables that are not stored.
---@param tx Transaction
---@param lent table<string, Timetable> By name.
function timetables.lend(tx, lent)
  local known = transaction.cache(tx, "timetables")
  for name, timetable in pairs(lent) do
    known[name] = timetable
  end
end

---@param tx Transaction
---@param timing Timing
---@param at integer
---@return integer? floor The last boundary at or before `at`.
---@return integer? next The first one after it.
function timetables.around(tx, timing, at)
  if timing.every then
    local floor = at - (at - (timing.origin or 0)) % timing.every
    return floor, floor + timing.every
  end
  local timetable, i = timetable_at(tx, timing, at), 2
  if not timetable then return nil end
  local firings = timetable.firings
  while firings[i] <= at do
    i = i + 1
  end
  return firings[i - 1], firings[i]
end

---@return integer?
function timetables.floor(tx, timing, at) return (timetables.around(tx, timing, at)) end

---@return integer?
function timetables.next(tx, timing, at) return (select(2, timetables.around(tx, timing, at))) end

--- The usual length of a window. `at` only says which timetable to ask.
---@return integer?
function timetables.period(tx, timing, at)
  if timing.every then return timing.every end
  local timetable = timetable_at(tx, timing, at)
  return timetable and timetable.period or nil
end

local function zone_of(name) return (string.match(name, "^.-\t.-\t(.-)\t")) end

--- Whether the timetable that was missing is in a zone that a worker has said it does not know.
---@param tx Transaction
function timetables.is_refused(tx)
  return call("SISMEMBER", tx.keys.refused_zones, zone_of(tx.missing_timetable)) == 1
end

local function event_of(name) return "timetable\t" .. name end

--- The handler of a timetable that was refused, which another worker may know how to compute.
---@type Handler
function timetables.want(tx, name)
  if call("EXISTS", tx.keys.waiters .. event_of(name)) == 0 then return end
  if call("SADD", tx.keys.wanted_timetables, name) == 1 then wakeups.send_to_any_worker(tx) end
  tx.summary.wants_timetables = true
end

--- Has the item come up again once a worker has computed the timetable that was missing.
---@param tx Transaction
---@param item string
---@return nil due_at So that a handler can return it.
function timetables.wait(tx, item)
  local name = assert(tx.missing_timetable)
  agenda.wait_for(tx, event_of(name), item)
  if not agenda.due_at(tx, agenda.item("timetable", name)) then timetables.want(tx, name) end
end

---@param tx Transaction
---@return string[]? names
function timetables.wanted(tx)
  if not tx.summary.wants_timetables then return nil end
  return call("SRANDMEMBER", tx.keys.wanted_timetables, WANTED_AT_ONCE)
end

local function stop_wanting(tx, name)
  call("SREM", tx.keys.wanted_timetables, name)
  tx.summary.wants_timetables = call("EXISTS", tx.keys.wanted_timetables) == 1 or nil
  agenda.announce(tx, event_of(name))
end

---@param tx Transaction
---@param name string
---@param timetable Timetable
function timetables.store(tx, name, timetable)
  local time_left = tonumber(string.match(name, "\t(-?%d+)")) - tx.now
  local kept_for = KEPT_AFTER_ITS_SPAN + math.max(0, math.min(time_left, LONGEST_KEPT))
  call("HSET", tx.keys.timetables, name, cmsgpack.pack(timetable))
  call("ZADD", tx.keys.timetable_expiries, tx.real_now + kept_for, name)
  call("SREM", tx.keys.refused_zones, zone_of(name))
  stop_wanting(tx, name)
end

--- Those that wait for it look again, since some can do without.
---@param tx Transaction
---@param name string
function timetables.refuse(tx, name)
  call("SADD", tx.keys.refused_zones, zone_of(name))
  agenda.schedule(tx, agenda.item("timetable", name), tx.now + ASK_AGAIN_AFTER)
  stop_wanting(tx, name)
end

---@param tx Transaction
---@return boolean has_more
function timetables.sweep(tx)
  local names = collections.pop_scored_up_to(tx.keys.timetable_expiries, tx.real_now, SWEEP_BATCH)
  if #names > 0 then call("HDEL", tx.keys.timetables, unpack(names)) end
  return #names == SWEEP_BATCH
end

return timetables
