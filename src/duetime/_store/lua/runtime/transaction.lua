--- All the state of one call: the clock, the budget, and what has been read or is to be written.
--- The server cannot roll back, so `commit` saves what is dirty after a failure too.
local errors = require("runtime.errors")
local keys = require("runtime.keys")

local call = redis.call
local transaction = { FORMAT = 2 }

-- A step is about as much work as moving one job. So many keep a script to a few milliseconds.
local STEPS = 250
local LAST_CLOCK_ID = 2 ^ 53 - 2 ^ 40 -- Lua counts exactly up to the first of these

--- One field of the key `meta`. It spares a call a command for each thing that is rarely there.
---@class Summary
---@field last_id? integer The last job number given out.
---@field last_turn? integer The last turn given out (see runtime.turns).
---@field tended_at? integer When the upkeep last ran, in real time.
---@field jobs_due_at? integer No scheduled job is due before this.
---@field agenda_due_at? integer When the first agenda item is due.
---@field timers? {due_at: integer, workers: string[]} Who has been told of the next due time.
---@field caps? {finished_bytes: integer, failed_bytes: integer} For the next two.
---@field finished_bytes? integer
---@field failed_bytes? integer
---@field failed_jobs? integer
---@field retention_falls_at? integer Set while no running worker keeps as much as holds.
---@field pins? integer Of all jobs.
---@field compacts_until? integer Set while memory is short (see jobs.problems).
---@field trimmed? Trimmed[] What has been trimmed early, until a worker is told.
---@field tombstones? integer In all lanes.
---@field restricted_lanes? integer Those that are listed as ready.
---@field has_paused_queues? boolean
---@field has_queue_workers? boolean A worker has named its queues, now or before.
---@field wants_timetables? boolean
---@field has_steps? boolean Some job has steps or signals.
---@field has_faults? boolean
---@field migration? {step: integer, cursor: any} Set while older data is being converted.

---@class Transaction
---@field keys Keys
---@field now integer In ms. A test can stop this clock.
---@field now_us integer
---@field real_now integer In ms. Leases and receipts keep to it, so a test's clock may jump.
---@field real_us integer
---@field has_test_clock boolean
---@field format? integer Nil until the namespace stores anything.
---@field summary Summary
---@field stored_summary string
---@field steps_left number
---@field caches table<string, table> By the name that a module gave to `cache`.
---@field unsaved any[] The name and the `save` of each dirty cache, in turn.
---@field saved integer How many values of `unsaved` have been dealt with.
---@field lanes? table By name.
---@field missing_timetable? string The last one that was looked up in vain.
---@field turns_to_pass? string[] Sequences, while many jobs complete: see flow.order.
---@field new_faults? Fault[] For the worker to log.

local EMPTY_SUMMARY = cmsgpack.pack({})

---@param meta_key string
---@return Transaction
function transaction.begin(meta_key)
  local format, summary, clock, skew =
    unpack(call("HMGET", meta_key, "format", "summary", "clock", "skew"))
  local seconds, micros = unpack(call("TIME"))
  local real_us = seconds * 1000000 + micros + (skew and skew * 1000 or 0)
  local now_us = clock and clock * 1000 or real_us
  format = format and format + 0 or nil
  -- A newer format may mean something else by this field.
  summary = format == transaction.FORMAT and summary or EMPTY_SUMMARY
  return {
    keys = keys.of(meta_key),
    now = (now_us - now_us % 1000) / 1000,
    now_us = now_us,
    real_now = (real_us - real_us % 1000) / 1000,
    real_us = real_us,
    has_test_clock = clock ~= false,
    format = format,
    summary = cmsgpack.unpack(summary),
    stored_summary = summary,
    steps_left = STEPS,
    caches = {},
    unsaved = {},
    saved = 0,
  }
end

--- A table that lasts until the next flush, which hands it to `save` if there is one.
---@param tx Transaction
---@param name string
---@param save? fun(tx: Transaction, cache: table)
---@return table
function transaction.cache(tx, name, save)
  local cache = tx.caches[name]
  if not cache then
    cache = {}
    tx.caches[name] = cache
    local unsaved = tx.unsaved
    if save then
      unsaved[#unsaved + 1], unsaved[#unsaved + 2] = name, save
    end
  end
  return cache
end

--- Counts work against the call's budget, and returns whether any budget is left.
---@param tx Transaction
---@param steps? number One by default.
function transaction.spend(tx, steps)
  tx.steps_left = tx.steps_left - (steps or 1)
  return tx.steps_left > 0
end

--- Returns the first of `count` new numbers. They follow the clock, so that a server which has
--- lost its data does not hand an old id to a new job, and so that an id tells a job's age.
---@param tx Transaction
---@param count integer
function transaction.reserve_numbers(tx, count)
  local first = math.max((tx.summary.last_id or 0) + 1, math.min(tx.now_us, LAST_CLOCK_ID))
  tx.summary.last_id = first + count - 1
  return first
end

--- Changes a counter of the summary, which has no field for a count of zero.
---@param tx Transaction
---@param name string
---@param change integer
function transaction.count(tx, name, change)
  local count = (tx.summary[name] or 0) + change
  tx.summary[name] = count ~= 0 and count or nil
end

--- Marks the namespace as in use. A change to the summary does so too.
---@param tx Transaction
function transaction.stamp_format(tx)
  if tx.format ~= transaction.FORMAT then
    tx.format = transaction.FORMAT
    call("HSET", tx.keys.meta, "format", tx.format)
  end
end

--- Saves the dirty caches, oldest first, and those that saving makes dirty.
---@param tx Transaction
function transaction.flush(tx)
  local unsaved, caches = tx.unsaved, tx.caches
  while tx.saved < #unsaved do
    local name, save = unsaved[tx.saved + 1], unsaved[tx.saved + 2]
    local cache = caches[name]
    tx.saved, caches[name] = tx.saved + 2, nil
    save(tx, cache)
  end
end

--- Saves everything. A cache that cannot be saved stops no other.
---@param tx Transaction
---@return string? problem The first error.
function transaction.commit(tx)
  local problem
  while tx.saved < #tx.unsaved do
    local is_done, result = errors.try(transaction.flush, tx)
    if not is_done then problem = problem or result end
  end
  local summary = cmsgpack.pack(tx.summary)
  if summary ~= tx.stored_summary then
    if not tx.format then transaction.stamp_format(tx) end
    call("HSET", tx.keys.meta, "summary", summary)
  end
  return problem
end

return transaction
