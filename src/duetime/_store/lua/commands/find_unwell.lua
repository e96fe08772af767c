--- Some of the rules that are failing, are late or have gaps, in that order.
local collections = require("runtime.collections")

local call = redis.call

--- An id may come twice. The same ones come each time, so that an alert does not flap.
---@param tx Transaction
---@param request {size: integer}
---@return {ids: string[]}
return function(tx, request)
  local keys, size, ids = tx.keys, request.size, {}
  local _, failing = unpack(call("HSCAN", keys.failing_rules, "0", "COUNT", size))
  local _, gapped = unpack(call("SSCAN", keys.gapped_rules, "0", "COUNT", size))
  for id in collections.pairs(failing) do
    ids[#ids + 1] = id
  end
  for _, found in ipairs({ collections.scored_up_to(keys.late_rules, tx.now, size), gapped }) do
    for _, id in ipairs(found) do
      ids[#ids + 1] = id
    end
  end
  return { ids = ids }
end
