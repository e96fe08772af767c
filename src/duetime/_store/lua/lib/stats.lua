-- Counters for each queue, and two rings of recent periods, all of a fixed size.
-- A tally is a list of numbers: the five outcomes, the buckets of lateness, those of duration, and
-- the sums of both. A period keeps the outcomes and lateness only.
local stats = { OUTCOMES = { failed = 3, cancelled = 4, expired = 5 } }
local TALLY_SIZE, PERIOD_SIZE, MOST_QUEUES = 49, 26, 50
local PERIOD_FORMAT = ">" .. string.rep("I4", 1 + PERIOD_SIZE) -- its number, then its counts
local PERIOD_BYTES = 4 * (1 + PERIOD_SIZE)
local RINGS = { { length = 60000, size = 60, first = 0 }, { length = 900000, size = 96, first = 60 } }
local tallies = {}

local function add_into(sum, tally, size)
  for i = 1, size do
    sum[i] = (sum[i] or 0) + (tally[i] or 0)
  end
  return sum
end

function stats.add(queue, tally)
  tallies[queue] = add_into(tallies[queue] or {}, tally, TALLY_SIZE)
end

function stats.count(queue, status)
  tallies[queue] = tallies[queue] or {}
  local at = stats.OUTCOMES[status]
  tallies[queue][at] = (tallies[queue][at] or 0) + 1
end

local function add_to_totals(queue, tally)
  local stored = call("HGET", keys.totals, queue)
  if not stored and call("HLEN", keys.totals) >= MOST_QUEUES then
    queue, stored = "(other)", call("HGET", keys.totals, "(other)")
  end
  local sum = add_into(stored and cmsgpack.unpack(stored) or {}, tally, TALLY_SIZE)
  call("HSET", keys.totals, queue, cmsgpack.pack(sum))
end

local function add_to_ring(ring, tally)
  local number = math.floor(now / ring.length)
  local at = (ring.first + number % ring.size) * PERIOD_BYTES
  local stored = call("GETRANGE", keys.periods, at, at + PERIOD_BYTES - 1)
  local counts = #stored == PERIOD_BYTES and { struct.unpack(PERIOD_FORMAT, stored) } or {}
  if table.remove(counts, 1) ~= number then counts = {} end
  add_into(counts, tally, PERIOD_SIZE)
  call("SETRANGE", keys.periods, at, struct.pack(PERIOD_FORMAT, number, unpack(counts, 1, PERIOD_SIZE)))
end

on_commit(function()
  local all = {}
  for queue, tally in pairs(tallies) do
    add_to_totals(queue, tally)
    add_into(all, tally, PERIOD_SIZE)
  end
  for _, ring in ipairs(RINGS) do
    add_to_ring(ring, all)
  end
end)

return stats
