--- Records what a worker has done, promotes due jobs, and claims new ones for it.
--- The blobs are the results of its completed jobs, and then the steps that its jobs have taken.
local agenda = require("runtime.agenda")
local batch = require("workers.batch")
local claiming = require("workers.claiming")
local completions = require("workers.completions")
local packing = require("runtime.packing")
local schedule = require("jobs.schedule")
local stats = require("jobs.stats")
local timers = require("workers.timers")
local transaction = require("runtime.transaction")
local workers = require("workers.workers")

local call = redis.call

---@class Notices What a reply seldom has.
---@field refusal? "lease_lost"|"out_of_step" The second if the server has lost earlier exchanges.
---@field aged? string[]
---@field damaged? string[]
---@field cancels? string[]
---@field wanted_timetables? string[]
---@field trimmed? Trimmed[]
---@field faults? Fault[]

local REPLY_HEAD = packing.array_head(7)

--- An ExchangeReply (see _store/exchange.py).
---@param jobs Batch
---@param notices? Notices
local function pack_reply(now_us, wait_us, live_left, backfill_left, jobs, notices)
  local states = jobs.states and packing.map({}, jobs.states)
  local steps = jobs.steps and packing.map({}, jobs.steps)
  return REPLY_HEAD
    .. cmsgpack.pack(now_us, wait_us, live_left, backfill_left, jobs.ids)
    .. packing.array(jobs.records)
    .. (
      (notices or states)
        and packing.map(notices or {}, { states = states or false, steps = steps or false })
      or packing.NIL
    )
end

---@param worker Worker
local function cancels_of(worker)
  local ids = call("SMEMBERS", worker.key .. ":cancels")
  if #ids == 0 then call("HDEL", worker.key, "has_cancels") end
  return ids
end

---@param worker Worker
---@param jobs Batch
---@return Notices?
local function notices_for(tx, worker, jobs)
  local wants_timetables = tx.summary.wants_timetables
  local has_news_of_jobs = jobs.aged or jobs.damaged or worker.has_cancels
  if not (has_news_of_jobs or wants_timetables or tx.new_faults or tx.summary.trimmed) then
    return nil
  end
  return {
    aged = jobs.aged,
    damaged = jobs.damaged,
    cancels = worker.has_cancels and cancels_of(worker) or nil,
    wanted_timetables = wants_timetables and require("rules.timetables").wanted(tx),
    faults = tx.new_faults,
    trimmed = tx.summary.trimmed and require("jobs.early").take_news(tx),
  }
end

--- The reply was lost. The worker gets the same claims again, and is told to come back at once.
local function repeat_exchange(tx, worker, jobs)
  local ids, aged = cmsgpack.unpack(call("HGET", worker.key, "last_claims"))
  batch.add_running(tx, jobs, ids)
  jobs.aged = aged
  return pack_reply(tx.now_us, 0, false, false, jobs, notices_for(tx, worker, jobs))
end

---@param outcomes Outcome[]
---@param jobs Batch
local function record_outcomes(tx, worker, outcomes, jobs)
  for _, job in ipairs(require("workers.outcomes").record(tx, worker, outcomes)) do
    batch.add_held(tx, jobs, job)
  end
end

--- `number` is one more than that of the worker's last exchange, or the same for a repeat. The
--- next five are its Room. Each of the last four may be nil. `stepped` has a job for each step.
---@param tx Transaction
---@param request any[]
---@param results string[]
return function(tx, request, results)
  local worker_id, number, free, backfill, aged, turns, bytes, completed, outcomes, tallies, stepped =
    unpack(request, 1, 11)
  local worker = workers.load(tx, worker_id, { turns = turns, bytes = bytes })
  local jobs = { ids = {}, records = {} }
  if not worker or number < worker.exchange or number > worker.exchange + 1 then
    local refusal = worker and number > worker.exchange and "out_of_step" or "lease_lost"
    return pack_reply(tx.now_us, 0, false, false, jobs, { refusal = refusal })
  end
  if number == worker.exchange then return repeat_exchange(tx, worker, jobs) end

  if stepped then require("jobs.steps").record(tx, worker_id, stepped, results) end
  if outcomes then record_outcomes(tx, worker, outcomes, jobs) end
  if completed then completions.record(tx, worker, completed, results) end
  if tallies then stats.add(tx, tallies) end
  agenda.work_on_due(tx)
  schedule.promote(tx)
  local room = { worker = worker, jobs = jobs, free = free, backfill = backfill, aged = aged }
  local live_left, backfill_left = claiming.claim(tx, room)
  -- stylua: ignore
  call(
    "HSET", worker.key,
    "exchange", string.format("%d", number),
    "passed_over", worker.passed_over,
    "last_claims", cmsgpack.pack(jobs.ids, jobs.aged)
  )

  local has_chores = timers.is_upkeep_due(tx) and require("workers.upkeep").run(tx, worker_id)
  if tx.caches.agenda then agenda.attend(tx) end
  transaction.flush(tx)
  local wait_us = has_chores and 0 or timers.wait_us(tx, worker_id)
  local notices = notices_for(tx, worker, jobs)
  return pack_reply(tx.now_us, wait_us, live_left, backfill_left, jobs, notices)
end
