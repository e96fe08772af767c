--- Counters for each queue and task, and two rings of recent periods, all of a fixed size.
--- A tally is a list of numbers: the five outcomes, the buckets of lateness, those of duration, and
--- the sums of both. A period keeps the outcomes and lateness only. _store/stats.py reads them.
local tasks = require("jobs.tasks")
local transaction = require("runtime.transaction")

local call = redis.call
local stats = {
  OUTCOMES = { complete = 1, retried = 2, failed = 3, cancelled = 4, expired = 5 },
  TALLY_SIZE = 49,
  PERIOD_SIZE = 26,
  RINGS = { { length = 60000, size = 60, first = 0 }, { length = 900000, size = 96, first = 60 } },
  OTHER = "(other)",
}

local MOST_QUEUES, MOST_TASKS = 50, 1000
local PERIOD_FORMAT = ">" .. string.rep("I4", 1 + stats.PERIOD_SIZE) -- its number, then its counts
local PERIOD_BYTES = 4 * (1 + stats.PERIOD_SIZE)

local function add_into(sum, tally, size)
  for i = 1, size do
    sum[i] = (sum[i] or 0) + (tally[i] or 0)
  end
  return sum
end

--- What is stored ends in its place in the order in which the names were first counted.
local function add_to_totals(key, most, name, tally)
  local stored = call("HGET", key, name)
  local place = not stored and call("HLEN", key) + 1
  if place and place > most then
    name, stored = stats.OTHER, call("HGET", key, stats.OTHER)
  end
  local sum = add_into(stored and cmsgpack.unpack(stored) or {}, tally, stats.TALLY_SIZE)
  if not stored then sum[stats.TALLY_SIZE + 1] = place end
  call("HSET", key, name, cmsgpack.pack(sum))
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

local function save_queues(tx, tallies)
  local all = {}
  for queue, tally in pairs(tallies) do
    add_to_totals(tx.keys.totals, MOST_QUEUES, queue, tally)
    add_into(all, tally, stats.PERIOD_SIZE)
  end
  for _, ring in ipairs(stats.RINGS) do
    add_to_ring(tx, ring, all)
  end
end

local function save_tasks(tx, tallies)
  for task, tally in pairs(tallies) do
    add_to_totals(tx.keys.task_totals, MOST_TASKS, task, tally)
  end
end

local function of_queues(tx) return transaction.cache(tx, "queue_tallies", save_queues) end

local function of_tasks(tx) return transaction.cache(tx, "task_tallies", save_tasks) end

local function add_all(tallies, more)
  for name, tally in pairs(more) do
    tallies[name] = tallies[name] and add_into(tally, tallies[name], stats.TALLY_SIZE) or tally
  end
end

local function count_one(tallies, name, at)
  tallies[name] = tallies[name] or {}
  tallies[name][at] = (tallies[name][at] or 0) + 1
end

--- Each tally is the call's from now on.
---@param tx Transaction
---@param counts {queues: table<string, number[]>, tasks: table<string, number[]>}
function stats.add(tx, counts)
  add_all(of_queues(tx), counts.queues)
  add_all(of_tasks(tx), counts.tasks)
end

--- Anybody can enqueue any name, so only a task that has been declared gets counters of its own.
---@param tx Transaction
---@param job Job
---@param outcome Ended
function stats.count(tx, job, outcome)
  local task = tasks.get(tx, job.task) and tasks.present_name(tx, job.task) or stats.OTHER
  count_one(of_queues(tx), job.queue, stats.OUTCOMES[outcome])
  count_one(of_tasks(tx), task, stats.OUTCOMES[outcome])
end

return stats
