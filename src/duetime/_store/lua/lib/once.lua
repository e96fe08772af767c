-- Applies a request once, however often it is sent.
-- ARGV[1] holds the sender, its request number, when it was first sent, and for how long it may
-- be repeated. A copy that arrives after that is refused, so the receipt need not be kept.
-- include: meta
local function once(apply)
  local sender, number, sent_at, window = cmsgpack.unpack(ARGV[1])
  local receipt = call("HGET", keys.receipts, sender)
  if receipt then
    local _, last_number, last_reply = cmsgpack.unpack(receipt)
    if number <= last_number then return last_reply end
  end
  if math.abs(real_now - sent_at) > window then return redis.error_reply("CLOCK " .. real_now) end

  local reply = apply()
  if format_found then
    call("HSET", keys.receipts, sender, cmsgpack.pack(real_now + 2 * window, number, reply))
  end
  return reply
end
