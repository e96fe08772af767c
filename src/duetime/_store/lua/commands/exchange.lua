--- Records what a worker has done, promotes due jobs, and claims new ones for it.
--- The blobs are the results of its completed jobs.
local agenda = require("runtime.agenda")
local batch = require("workers.batch")
local claiming = require("workers.claiming")
local completions = require("workers.completions")
local packing = require("runtime.packing")
local records = require("jobs.records")
local schedule = require("jobs.schedule")
local stats = require("jobs.stats")
local timers = require("workers.timers")
local transaction = require("runtime.transaction")
local workers = require("workers.workers")

local call = redis.call

---@class ExchangeRequest
---@field worker_id string
---@field number integer One more than that of its last exchange, or the same for a repeat.
---@field free integer See Claim for these three.
---@field backfill integer
---@field aged integer
---@field completed? string[]
---@field outcomes? Outcome[]
---@field tallies? table<string, number[]> By queue.

---@param worker Worker
---@param request ExchangeRequest
---@param jobs Batch
local function record_report(tx, worker, request, results, jobs)
  if request.outcomes then
    for _, job in ipairs(require("workers.outcomes").record(tx, worker, request.outcomes)) do
      batch.add(jobs, job.id, job.record, records.pack_state(job))
    end
  end
  if request.completed then completions.record(tx, worker, request.completed, results) end
  if request.tallies then
    for queue, tally in pairs(request.tallies) do
      stats.add(tx, queue, tally)
    end
  end
end

--- Returns the reply, without the jobs.
---@param worker Worker
---@param request ExchangeRequest
---@param jobs Batch
local function make_exchange(tx, worker, request, results, jobs)
  record_report(tx, worker, request, results, jobs)
  agenda.work_on_due(tx)
  schedule.promote(tx)
  ---@type Claim
  local claim = {
    worker = worker,
    jobs = jobs,
    free = request.free,
    backfill = request.backfill,
    aged = request.aged,
    is_contested = false,
  }
  claiming.claim(tx, claim)
  -- stylua: ignore
  call(
    "HSET", worker.key,
    "exchange", string.format("%d", request.number),
    "passed_over", worker.passed_over,
    "last_claims", cmsgpack.pack(jobs.ids, jobs.aged)
  )

  local has_chores = timers.is_upkeep_due(tx) and require("workers.upkeep").run(tx, worker.id)
  agenda.attend(tx)
  transaction.flush(tx)
  return {
    now_us = tx.now_us,
    wait_us = has_chores and 0 or timers.wait_us(tx, worker.id),
    live_left = claim.live_left,
    backfill_left = claim.backfill_left,
    has_suspects = claim.has_suspects,
  }
end

--- The reply was lost. The worker gets the same claims again, and is told to come back at once.
local function repeat_exchange(tx, worker, jobs)
  local ids, aged = cmsgpack.unpack(call("HGET", worker.key, "last_claims"))
  batch.add_running(tx, jobs, ids)
  jobs.aged = aged
  return { now_us = tx.now_us, wait_us = 0 }
end

---@param worker Worker
local function cancels_of(worker)
  local ids = call("SMEMBERS", worker.key .. ":cancels")
  if #ids == 0 then call("HDEL", worker.key, "has_cancels") end
  return ids
end

--- The reply is an ExchangeReply (see _store/workers.py). It refuses with "lease_lost", or with
--- "out_of_step" if the server has lost earlier exchanges.
---@param tx Transaction
---@param request ExchangeRequest
---@param results string[]
return function(tx, request, results)
  local worker = workers.load(tx, request.worker_id)
  if not worker or request.number < worker.exchange then return { refusal = "lease_lost" } end
  if request.number > worker.exchange + 1 then return { refusal = "out_of_step" } end

  local jobs = batch.new()
  local reply = request.number == worker.exchange and repeat_exchange(tx, worker, jobs)
    or make_exchange(tx, worker, request, results, jobs)
  if worker.has_cancels then reply.cancels = cancels_of(worker) end
  if tx.summary.wants_timetables then
    reply.wanted_timetables = require("rules.timetables").wanted(tx)
  end
  reply.faults, reply.damaged = tx.new_faults, jobs.damaged
  if #jobs.ids == 0 then return reply end
  reply.ids, reply.aged = jobs.ids, jobs.aged
  return packing.map(reply, {
    records = packing.array(jobs.records),
    states = jobs.states and packing.map({}, jobs.states) or false,
  })
end
