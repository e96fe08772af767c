--- Counters for each queue, and two rings of recent periods, all of a fixed size.
--- A tally is a list of numbers: the five outcomes, the buckets of lateness, those of duration, and
--- the sums of both. A period keeps the outcomes and lateness only. _store/stats.py reads them.
local transaction = require("runtime.transaction")

local call = redis.call
local stats = {
  OUTCOMES = { complete = 1, retried = 2, failed = 3, cancelled = 4, expired = 5 },
  TALLY_SIZE = 49,
  PERIOD_SIZE = 26,
  RINGS = { { length = 60000, size = 60, first = 0 }, { length = 900000, size = 96, first = 60 } },
  OTHER_QUEUES = "(other)",
}

local MOST_QUEUES = 50
local PERIOD_FORMAT = ">" .. string.rep("I4", 1 + stats.PERIOD_SIZE) -- its number, then its counts
local PERIOD_BYTES = 4 * (1 + stats.PERIOD_SIZE)

local function add_into(sum, tally, size)
  for i = 1, size do
    sum[i] = (sum[i] or 0) + (tally[i] or 0)
  end
  return sum
end

local function add_to_totals(tx, queue, tally)
  local key = tx.keys.totals
  local stored = call("HGET", key, queue)
  if not stored and call("HLEN", key) >= MOST_QUEUES then
    queue, stored = stats.OTHER_QUEUES, call("HGET", key, stats.OTHER_QUEUES)
  end
  local sum = add_into(stored and cmsgpack.unpack(stored) or {}, tally, stats.TALLY_SIZE)
  call("HSET", key, queue, cmsgpack.pack(sum))
end

local function add_to_ring(tx, ring, tally)
  local number = math.floor(tx.now / ring.length)
  local at = (ring.first + number % ring.size) * PERIOD_BYTES
  local stored = call("GETRANGE", tx.keys.periods, at, at + PERIOD_BYTES - 1)
  local counts = #stored == PERIOD_BYTES and { struct.unpack(PERIOD_FORMAT, stored) } or {}
  if table.remove(counts, 1) ~= number then counts = {} end
  add_into(counts, tally, stats.PERIOD_SIZE)
  local packed = struct.pack(PERIOD_FORMAT, number, unpack(counts, 1, stats.PERIOD_SIZE))
  call("SETRANGE", tx.keys.periods, at, packed)
end

local function save(tx, tallies)
  local all = {}
  for queue, tally in pairs(tallies) do
    add_to_totals(tx, queue, tally)
    add_into(all, tally, stats.PERIOD_SIZE)
  end
  for _, ring in ipairs(stats.RINGS) do
    add_to_ring(tx, ring, all)
  end
end

---@param tx Transaction
---@param by_queue table<string, number[]> Each tally is the call's from now on.
function stats.add(tx, by_queue)
  local tallies = transaction.cache(tx, "tallies", save)
  for queue, tally in pairs(by_queue) do
    tallies[queue] = tallies[queue] and add_into(tally, tallies[queue], stats.TALLY_SIZE) or tally
  end
end

---@param tx Transaction
---@param queue string
---@param outcome Ended
function stats.count(tx, queue, outcome)
  local tallies, at = transaction.cache(tx, "tallies", save), stats.OUTCOMES[outcome]
  tallies[queue] = tallies[queue] or {}
  tallies[queue][at] = (tallies[queue][at] or 0) + 1
end

return stats
