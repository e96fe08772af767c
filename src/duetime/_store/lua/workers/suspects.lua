--- Jobs that were running when a process died. Which of them is to blame shows as they run apart:
--- first each in a process of its own, then a few at a time, and at last in quarantine, one at a time.
--- The later steps are for a job that takes its whole container down.
local finish = require("jobs.finish")
local problems = require("jobs.problems")
local requeueing = require("workers.requeueing")

local suspects = {}

-- Counts of crashes. _store/exchange.py has the first three as well.
local TAKES_TURNS_AFTER, QUARANTINED_AFTER = 2, 3
-- Quarantine gives two chances, since a machine may fail for reasons of its own.
local FAILS_IN_OWN_PROCESS_AT, FAILS_AT = 3, 5
-- Jobs that have gone down together twice start at different times, and so on different workers.
local SPREAD = 4000

--- The type of the problem of a worker that went silent.
suspects.LOST = "WorkerLost"

--- The kind of lane in which the job waits for its turn, if it has to.
---@param job Job
---@return "suspect"|"quarantine"|nil
function suspects.lane_kind(job)
  local crashes = job.history.crashes
  if crashes >= QUARANTINED_AFTER then return "quarantine" end
  return crashes >= TAKES_TURNS_AFTER and "suspect" or nil
end

--- A running job has lost its process. That uses no retry.
---@param tx Transaction
---@param job Job
---@param problem Problem
---@param was_its_own? boolean The process ran no other job.
function suspects.record_crash(tx, job, problem, was_its_own)
  local history = job.history
  job.attempts, history.crashes = job.attempts + 1, history.crashes + 1
  -- A machine that is lost once says nothing about its jobs.
  history.is_suspect = history.is_suspect or unpack(problem) ~= suspects.LOST or nil
  problems.add(tx, job, problem)
  local fails_at = was_its_own and FAILS_IN_OWN_PROCESS_AT or FAILS_AT
  if history.crashes >= fails_at and not history.cancelled then
    finish.job(tx, job, "failed")
  else
    local is_spread = history.crashes == TAKES_TURNS_AFTER and not was_its_own
    local due = is_spread
      and tx.now + tonumber(string.sub(redis.sha1hex(job.id), 1, 6), 16) % SPREAD
    requeueing.requeue(tx, job, {
      due = due or nil,
      lane_kind = suspects.lane_kind(job) or "returned",
      is_retrying = is_spread or nil,
    })
  end
end

--- The job has run an attempt to its end without harm.
---@param job Job
function suspects.clear(job)
  job.history.crashes, job.history.is_suspect = 0, nil
end

return suspects
