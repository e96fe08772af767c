--- Some of the script errors that have been contained lately.
local faults = require("runtime.faults")

local MOST = 5

---@param tx Transaction
---@return {count: integer, faults: Fault[]}
return function(tx)
  return { count = redis.call("HLEN", tx.keys.faults), faults = faults.sample(tx, MOST) }
end
