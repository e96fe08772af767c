--- A group's entries that did not succeed. They stand in its ":failed" set, and after a retry in
--- its ":redo" set, sorted by backfill and then by time.
local collections = require("runtime.collections")
local transaction = require("runtime.transaction")

local call = redis.call
local entries = {}

local TIME_SHIFT = 10 ^ 14 -- keeps times before 1970 positive
local PREFIX_LENGTH = 20
local READ_BATCH, READS_PER_STEP = 1000, 5

---@alias EntrySet ":failed"|":redo"

---@class Entry
---@field window_start integer
---@field window_end integer
---@field status "failed"|"cancelled"
---@field error string
---@field job_id string|false

--- Sorts just before the member of the entry that ends at this time.
local function prefix_of(position, window_end)
  return string.format("%s%015d", position, window_end + TIME_SHIFT)
end

---@param member string
---@return Entry
function entries.parse(member)
  local from, to, status, cause, job_id = cmsgpack.unpack(string.sub(member, PREFIX_LENGTH + 1))
  return { window_start = from, window_end = to, status = status, error = cause, job_id = job_id }
end

---@param group Group
---@param set EntrySet
---@param position string
---@param entry Entry
function entries.add(group, set, position, entry)
  local details =
    cmsgpack.pack(entry.window_start, entry.window_end, entry.status, entry.error, entry.job_id)
  call("ZADD", group.key .. set, "0", prefix_of(position, entry.window_end) .. details)
end

--- Whether one of the backfill's entries in this set ends within from..to.
---@param group Group
---@param set EntrySet
function entries.has_within(group, set, position, from, to)
  local low, high = "(" .. prefix_of(position, from + 1), "(" .. prefix_of(position, to + 1)
  return call("ZLEXCOUNT", group.key .. set, low, high) > 0
end

--- The members of the backfill's first `count` entries, or of those that end after `after`.
---@param group Group
---@param set EntrySet
---@param after? integer
---@return string[]
function entries.members(group, set, position, after, count)
  local last_prefix = after and prefix_of(position, after + 1)
  return collections.with_prefix(group.key .. set, position, last_prefix, count)
end

---@class SomeEntries
---@field entries Entry[]
---@field has_more? boolean

---@param tx Transaction
---@param group Group
---@param set EntrySet
---@param after? integer
---@return SomeEntries
function entries.some(tx, group, set, position, after)
  local found = {}
  for at, member in ipairs(entries.members(group, set, position, after, READ_BATCH)) do
    found[at] = entries.parse(member)
  end
  transaction.spend(tx, #found / READS_PER_STEP)
  return { entries = found, has_more = #found == READ_BATCH }
end

--- The member of the entry that the backfill is to redo next.
---@param group Group
---@return string
function entries.next_to_redo(group, position)
  if not group.head.reverse then
    return (unpack(entries.members(group, ":redo", position, nil, 1)))
  end
  local low, high = "(" .. position, "(" .. position .. "\255"
  return (unpack(call("ZREVRANGEBYLEX", group.key .. ":redo", high, low, "LIMIT", "0", "1")))
end

return entries
