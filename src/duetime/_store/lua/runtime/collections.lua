--- Reading the server's collections a part at a time.
local call = redis.call
local collections = {}

---@return number? score That of the sorted set's first member.
function collections.first_score(key)
  local _, score = unpack(call("ZRANGE", key, "0", "0", "WITHSCORES"))
  return tonumber(score)
end

---@return string[] members The first `limit` of those with this score or less.
function collections.scored_up_to(key, score, limit)
  return call("ZRANGEBYSCORE", key, "-inf", score, "LIMIT", "0", limit)
end

---@return string[] members Those of `scored_up_to`, which are removed.
function collections.pop_scored_up_to(key, score, limit)
  local members = collections.scored_up_to(key, score, limit)
  if #members > 0 then call("ZREMRANGEBYRANK", key, "0", #members - 1) end
  return members
end

--- For a sorted set whose scores are all equal.
---@param after? string The last member of the part before.
---@return string[] members The first `limit` of those that begin with `prefix`.
function collections.with_prefix(key, prefix, after, limit)
  local from = after and "(" .. after or "[" .. prefix
  return call("ZRANGEBYLEX", key, from, "(" .. prefix .. "\255", "LIMIT", "0", limit)
end

--- Differs after a restart or a failover. Empty on a server that will not tell.
local function server_run_id()
  return string.match(tostring(redis.pcall("INFO", "server")), "run_id:(%x+)") or ""
end

--- Each run of a server orders members in its own way, so a scan that spans two would miss some.
--- The cursor therefore names the run, and the scan begins anew in another.
---@param command "HSCAN"|"SSCAN"|"ZSCAN"
---@param cursor? string Nil at first.
---@return string[] found A member may come more than once.
---@return string? cursor Nil after the last part.
function collections.scan(command, key, cursor, count)
  local run_id = cursor and server_run_id()
  local from = cursor and string.match(cursor, "^" .. run_id .. ":(%d+)$") or "0"
  local to, found = unpack(call(command, key, from, "COUNT", count))
  return found, to ~= "0" and (run_id or server_run_id()) .. ":" .. to or nil
end

--- Iterates over a reply that alternates names and values.
---@param flat string[]
---@return fun(): string, string
function collections.pairs(flat)
  local at = -1
  return function()
    at = at + 2
    return flat[at], flat[at + 1]
  end
end

--- Changes a counter in a hash that has no field for a count of zero.
function collections.count(key, field, change)
  if call("HINCRBY", key, field, change) == 0 then call("HDEL", key, field) end
end

---@param key string
---@return table<string, string>
function collections.read_hash(key)
  local values = {}
  for name, value in collections.pairs(call("HGETALL", key)) do
    values[name] = value
  end
  return values
end

return collections
