--- Makes a request take effect once, however often it is sent. The server keeps each sender's last
--- reply for as long as a repeat may come, and refuses a copy that arrives after that.
local collections = require("runtime.collections")

local call = redis.call
local receipts = {}

local SWEEP_BATCH = 100

---@class Ticket What a request says about itself.
---@field sender string
---@field number integer It rises with each request of the sender.
---@field sent_at integer When the first copy was sent.
---@field window integer For how long copies may be sent, in ms.

---@param packed string
---@return Ticket
function receipts.parse_ticket(packed)
  local sender, number, sent_at, window = cmsgpack.unpack(packed)
  return { sender = sender, number = number, sent_at = sent_at, window = window }
end

--- Returns the reply to a request that must not be applied, and nil for a new one.
---@param tx Transaction
---@param ticket Ticket
function receipts.check(tx, ticket)
  local receipt = call("HGET", tx.keys.receipts, ticket.sender)
  if receipt then
    local _, last_number, last_reply = cmsgpack.unpack(receipt)
    if ticket.number <= last_number then
      -- WAIT counts only this connection's writes, so the repeat makes one.
      call("HSET", tx.keys.receipts, ticket.sender, receipt)
      return last_reply
    end
  end
  if math.abs(tx.real_now - ticket.sent_at) > ticket.window then
    return redis.error_reply("CLOCK " .. tx.real_now)
  end
end

---@param tx Transaction
---@param ticket Ticket
---@param reply string
function receipts.store(tx, ticket, reply)
  local receipt = cmsgpack.pack(tx.real_now + 2 * ticket.window, ticket.number, reply)
  call("HSET", tx.keys.receipts, ticket.sender, receipt)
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
