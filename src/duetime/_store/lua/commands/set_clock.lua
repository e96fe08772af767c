--- Stops the clock that the scripts read at a given time, for tests.
local timers = require("workers.timers")
local transaction = require("runtime.transaction")

local call = redis.call

---@param tx Transaction
---@param request {millis?: integer} Nil goes back to the server's own clock.
---@return Answer
return function(tx, request)
  transaction.stamp_format(tx)
  if request.millis then
    call("HSET", tx.keys.meta, "clock", string.format("%d", request.millis))
  else
    call("HDEL", tx.keys.meta, "clock")
  end
  timers.hasten_upkeep(tx) -- for whatever has come due by the new time
  return {}
end
