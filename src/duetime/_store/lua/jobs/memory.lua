--- How full the server is.
local call = redis.call
local memory = {}

local NEARLY_FULL, COMFORTABLE = 0.9, 0.85 -- of `maxmemory`
local LASTING = 60 * 1000

--- The share of `maxmemory` that ended jobs of one pool may always keep.
memory.SHARE = 1 / 8

---@class Pressure
---@field limit? integer Nil if the server has none, or does not tell.
---@field excess integer The bytes to free, if it is nearly full.
---@field has_lasted boolean It has been full for a while.

---@class MemoryNote
---@field limit? integer
---@field lowered_at? integer Since when `maxmemory` has been below that.
---@field full_since? integer

---@return integer? limit
---@return integer used
local function read_info()
  local info = tostring(redis.pcall("INFO", "memory"))
  local function field(name) return tonumber(string.match(info, "\n" .. name .. ":(%d+)")) or 0 end
  local limit = field("maxmemory")
  if limit == 0 then return nil, 0 end
  return limit, field("used_memory") - field("mem_not_counted_for_evict")
end

--- A lower limit that would have jobs trimmed must last first, since it may be a slip.
---@param note MemoryNote
local function follow_limit(tx, note, limit, used)
  local finished, failed = tx.summary.finished_bytes, tx.summary.failed_bytes
  local is_lower = limit and limit < (note.limit or math.huge)
  local would_trim = is_lower
    and (finished or failed)
    and (used > limit * NEARLY_FULL or (finished or 0) > limit * memory.SHARE)
  note.lowered_at = would_trim and (note.lowered_at or tx.now) or nil
  if not note.lowered_at or note.lowered_at + LASTING <= tx.now then
    note.limit, note.lowered_at = limit, nil
  end
end

---@param tx Transaction
---@return Pressure
function memory.measure(tx)
  local stored, limit, used = call("HGET", tx.keys.meta, "memory"), read_info()
  if not (stored or limit) then return { excess = 0, has_lasted = false } end
  local note = stored and cmsgpack.unpack(stored) or {} ---@type MemoryNote
  follow_limit(tx, note, limit, used)
  limit = note.limit
  note.full_since = limit and used >= limit and (note.full_since or tx.now) or nil
  if not next(note) then
    call("HDEL", tx.keys.meta, "memory")
  elseif cmsgpack.pack(note) ~= stored then
    call("HSET", tx.keys.meta, "memory", cmsgpack.pack(note))
  end
  return {
    limit = limit,
    excess = limit and used > limit * NEARLY_FULL and math.ceil(used - limit * COMFORTABLE) or 0,
    has_lasted = (note.full_since or tx.now) + LASTING <= tx.now,
  }
end

return memory
