--- Counts what is trimmed before its time, and has a worker log that now and then.
local transaction = require("runtime.transaction")

local call = redis.call
local early = {}

local LOG_AGAIN_AFTER = 10 * 60 * 1000

---@alias Trimmed "finished"|"tracebacks"|"failed"

local function save(tx, counts)
  for kind, count in pairs(counts) do
    local stored = call("HGET", tx.keys.trimmed, kind)
    local note = stored and cmsgpack.unpack(stored) or { count = 0 }
    note.count, note.at = note.count + count, tx.now
    if not note.logged_at or note.logged_at + LOG_AGAIN_AFTER <= tx.now then
      note.logged_at, tx.summary.trimmed = tx.now, tx.summary.trimmed or {}
      table.insert(tx.summary.trimmed, kind)
    end
    call("HSET", tx.keys.trimmed, kind, cmsgpack.pack(note))
  end
end

---@param tx Transaction
---@param kind Trimmed
---@param count integer
function early.count(tx, kind, count)
  local counts = transaction.cache(tx, "trimmed_early", save)
  counts[kind] = (counts[kind] or 0) + count
end

--- What no worker has been told of yet.
---@param tx Transaction
---@return Trimmed[]?
function early.take_news(tx)
  local news = tx.summary.trimmed
  tx.summary.trimmed = nil
  return news
end

return early
