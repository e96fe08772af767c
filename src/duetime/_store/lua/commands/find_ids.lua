--- Some of the ids of jobs or groups that begin with a prefix.
local collections = require("runtime.collections")

local call = redis.call

local BATCH = 1000

---@param tx Transaction
---@param request {kind: "job"|"group", prefix: string, cursor: string} The prefix is hexadecimal.
---@return {ids: string[], cursor: string}
return function(tx, request)
  local options = { request.cursor, "MATCH", request.prefix .. "*", "COUNT", BATCH }
  local cursor, found = unpack(
    request.kind == "job" and call("HSCAN", tx.keys.jobs, unpack(options))
      or call("ZSCAN", tx.keys.groups, unpack(options))
  )
  local ids = {}
  for id in collections.pairs(found) do
    ids[#ids + 1] = id
  end
  return { ids = ids, cursor = cursor }
end
