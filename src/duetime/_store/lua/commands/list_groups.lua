--- Some group ids, newest first.
local collections = require("runtime.collections")

local call = redis.call

local SEARCH_BATCH = 500

--- `cursor` is for the groups after these, if there may be any.
---@param tx Transaction
---@param request {cursor?: string, size: integer, rule_id?: string}
---@return {ids: string[], cursor?: string}
return function(tx, request)
  local from, ids, cursor = request.cursor and "(" .. request.cursor or "+inf", {}, nil
  local count = request.rule_id and SEARCH_BATCH or request.size + 1
  local scored =
    call("ZREVRANGEBYSCORE", tx.keys.groups, from, "-inf", "WITHSCORES", "LIMIT", "0", count)
  for id, score in collections.pairs(scored) do
    if #ids == request.size then return { ids = ids, cursor = cursor } end
    local is_wanted = not request.rule_id
      or call("SISMEMBER", tx.keys.group .. id .. ":rules", request.rule_id) == 1
    ids[#ids + 1], cursor = is_wanted and id or nil, string.format("%d", score)
  end
  return { ids = ids, cursor = #scored == 2 * count and cursor or nil }
end
