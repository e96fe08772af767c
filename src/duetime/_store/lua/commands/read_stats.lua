--- The statistics of the namespace.
local collections = require("runtime.collections")
local packing = require("runtime.packing")

local call = redis.call

--- The reply is a StoredStats (see _store/stats.py).
---@param tx Transaction
return function(tx)
  local keys, tallies = tx.keys, {}
  for queue, tally in collections.pairs(call("HGETALL", keys.totals)) do
    tallies[queue] = tally
  end
  return packing.map({
    now = tx.now,
    failed_jobs = tx.summary.failed_jobs or 0,
    rules = call("HLEN", keys.rules),
    gapped_rules = call("SCARD", keys.gapped_rules),
    failing_rules = call("HLEN", keys.failing_rules),
    late_rules = call("ZCOUNT", keys.late_rules, "-inf", tx.now),
    running_groups = call("SCARD", keys.groups_with_status .. "running"),
    paused_groups = call("SCARD", keys.groups_with_status .. "paused"),
  }, {
    tallies = packing.map({}, tallies),
    periods = packing.binary(call("GET", keys.periods) or ""),
  })
end
