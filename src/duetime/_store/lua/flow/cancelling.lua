--- Cancelling a job, wherever it is.
local claims = require("jobs.claims")
local finish = require("jobs.finish")
local records = require("jobs.records")
local unique = require("flow.unique")

local cancelling = {}

--- A running job is marked, and ends as cancelled when its worker lets go of it. A job's follow-up
--- is cancelled with it.
---@param tx Transaction
---@param job Job
---@return "done"|"ended"
function cancelling.cancel(tx, job)
  if job.finished then return "ended" end
  if job.extras.key then
    local holder_id, follow_up_id = unique.of(tx, job)
    local follow_up = holder_id == job.id and follow_up_id and records.load(tx, follow_up_id)
    if follow_up then cancelling.cancel(tx, follow_up) end
  end

  if job.location == "running" then
    job.history.cancelled = true
    records.save_state(tx, job)
    claims.ask_to_stop(tx, job)
  else
    finish.job(tx, job, "cancelled")
  end
  return "done"
end

return cancelling
