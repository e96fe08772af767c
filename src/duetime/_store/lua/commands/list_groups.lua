--- Some group ids, newest first.
local collections = require("runtime.collections")

local call = redis.call

--- `began_us` is the cursor for the groups after that one.
---@param tx Transaction
---@param request {cursor?: string, size: integer}
---@return {groups: {id: string, began_us: integer}[]}
return function(tx, request)
  local from, found = request.cursor and "(" .. request.cursor or "+inf", {}
  local scored =
    call("ZREVRANGEBYSCORE", tx.keys.groups, from, "-inf", "WITHSCORES", "LIMIT", "0", request.size)
  for id, score in collections.pairs(scored) do
    found[#found + 1] = { id = id, began_us = tonumber(score) }
  end
  return { groups = found }
end
