--- Gathers writes to one key, so that many jobs cost one command.
local transaction = require("runtime.transaction")

local call = redis.call
local batches = {}

local MOST_WORDS = 4000 -- `unpack` fails near 8,000 values

local function save(_, by_key)
  for _, words in pairs(by_key) do
    call(unpack(words))
  end
end

--- Whoever reads the key, or writes it directly, calls this first.
---@param tx Transaction
---@param key string
function batches.flush(tx, key)
  local by_key = tx.caches.batches
  local words = by_key and by_key[key]
  if words then
    by_key[key] = nil
    call(unpack(words))
  end
end

--- Like `redis.call(command, key, first, second)`, but later, and with no reply.
---@param tx Transaction
---@param command "HSET"|"HDEL"|"SADD"|"SREM"
---@param key string
---@param first string
---@param second? string
function batches.write(tx, command, key, first, second)
  local by_key = tx.caches.batches or transaction.cache(tx, "batches", save)
  local words = by_key[key]
  if words and words[1] == command and #words < MOST_WORDS then
    words[#words + 1] = first
    words[#words + 1] = second
  else
    batches.flush(tx, key)
    by_key[key] = { command, key, first, second }
  end
end

--- Saves records into a hash, with one command for those that stay and one for those that go.
---@param tx Transaction
---@param key string
---@param loaded table<string, table> By field.
---@param pack_if_kept fun(record: table): string?
function batches.save_hash(tx, key, loaded, pack_if_kept)
  local dropped = {}
  for field, record in pairs(loaded) do
    local packed = pack_if_kept(record)
    if packed then
      batches.write(tx, "HSET", key, field, packed)
    else
      dropped[#dropped + 1] = field
    end
  end
  for _, field in ipairs(dropped) do
    batches.write(tx, "HDEL", key, field)
  end
end

return batches
