-- Applies a request once, however often it is sent.
-- ARGV[1] holds the sender, its request number, when it was first sent, and for how long it may
-- be repeated. A copy that arrives after that is refused, so the receipt need not be kept.
local once = {}

function once.apply(change)
  local sender, number, sent_at, window = cmsgpack.unpack(ARGV[1])
  local receipt = call("HGET", keys.receipts, sender)
  if receipt then
    local _, last_number, last_reply = cmsgpack.unpack(receipt)
    if number <= last_number then
      call("HSET", keys.receipts, sender, receipt) -- WAIT counts only this connection's writes
      return last_reply
    end
  end
  if math.abs(real_now - sent_at) > window then return redis.error_reply("CLOCK " .. real_now) end

  local reply = commit(change())
  if meta[1] then
    call("HSET", keys.receipts, sender, cmsgpack.pack(real_now + 2 * window, number, reply))
  end
  return reply
end

function once.sweep(batch)
  local cursor = call("HGET", keys.meta, "receipts_cursor") or "0"
  local scan = call("HSCAN", keys.receipts, cursor, "COUNT", batch)
  for i = 1, #scan[2], 2 do
    local keep_until = cmsgpack.unpack(scan[2][i + 1])
    if keep_until < real_now then call("HDEL", keys.receipts, scan[2][i]) end
  end
  if scan[1] ~= cursor then call("HSET", keys.meta, "receipts_cursor", scan[1]) end
end

return once
