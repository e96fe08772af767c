--- The statistics of the namespace.
local collections = require("runtime.collections")
local packing = require("runtime.packing")

local call = redis.call

local function packed_hash(key) return packing.map({}, collections.read_hash(key)) end

--- The reply is a StoredStats (see _store/stats.py).
---@param tx Transaction
return function(tx)
  local keys = tx.keys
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
    tallies = packed_hash(keys.totals),
    trimmed = packed_hash(keys.trimmed),
    periods = packing.binary(call("GET", keys.periods) or ""),
  })
end
