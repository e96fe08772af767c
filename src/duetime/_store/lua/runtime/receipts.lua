--- Makes a request take effect once, however often it is sent. The server keeps each sender's last
--- reply for as long as a repeat may come, and refuses a copy that arrives after that.
local collections = require("runtime.collections")

local call = redis.call
local receipts = {}

local SWEEP_BATCH = 100

--- Returns the reply to a request that must not be applied, and nil for a new one.
---@param tx Transaction
---@param sender string
---@param number integer It rises with each request of the sender.
---@param sent_at integer When the first copy was sent.
---@param window integer For how long copies may be sent, in ms.
function receipts.check(tx, sender, number, sent_at, window)
  local receipt = call("HGET", tx.keys.receipts, sender)
  if receipt then
    local _, last_number, last_reply = cmsgpack.unpack(receipt)
    if number <= last_number then
      -- WAIT counts only this connection's writes, so the repeat makes one.
      call("HSET", tx.keys.receipts, sender, receipt)
      return last_reply
    end
  end
  if tx.real_now > sent_at + window or tx.real_now < sent_at - window then
    return redis.error_reply("CLOCK " .. tx.real_now)
  end
end

---@param tx Transaction
---@param reply string
function receipts.store(tx, sender, number, window, reply)
  call("HSET", tx.keys.receipts, sender, cmsgpack.pack(tx.real_now + 2 * window, number, reply))
end

---@param tx Transaction
function receipts.sweep(tx)
  local cursor = call("HGET", tx.keys.meta, "receipts_cursor") or "0"
  local found, next_cursor = collections.scan("HSCAN", tx.keys.receipts, cursor, SWEEP_BATCH)
  for sender, receipt in collections.pairs(found) do
    local _, keep_until = cmsgpack.unpack_one(receipt)
    if keep_until < tx.real_now then call("HDEL", tx.keys.receipts, sender) end
  end
  next_cursor = next_cursor or "0"
  if next_cursor ~= cursor then call("HSET", tx.keys.meta, "receipts_cursor", next_cursor) end
end

return receipts
