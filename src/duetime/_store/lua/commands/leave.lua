--- Removes a worker, and returns its jobs to their queues.
local agenda = require("runtime.agenda")
local outcomes = require("workers.outcomes")
local recovery = require("workers.recovery")
local workers = require("workers.workers")

--- `stuck` is how the jobs ended that it was killed for. `crash` is set if its process crashed.
---@param tx Transaction
---@param request {worker_id: string, stuck: Outcome[], crash?: Problem}
---@return Answer
return function(tx, request)
  local worker, profile =
    workers.load(tx, request.worker_id), workers.profile(tx, request.worker_id)
  if not (worker and profile) then return {} end
  outcomes.record(tx, worker, request.stuck)
  return { unfinished = agenda.work_on(tx, recovery.remove(tx, profile, request.crash)) }
end
