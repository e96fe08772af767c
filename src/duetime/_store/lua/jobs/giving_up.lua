--- Failing a job whose next attempt would start too long after its first due time.
local finish = require("jobs.finish")
local location = require("jobs.location")
local problems = require("jobs.problems")
local records = require("jobs.records")

local giving_up = {}

local PROBLEM = { "GaveUp", "no attempt could start within its give_up_after", "" }

--- Returns whether it has failed the job.
---@param tx Transaction
---@param job Job One that is queued.
function giving_up.fail_if_too_late(tx, job)
  if not records.is_too_late(tx, job) then return false end
  problems.add(tx, job, PROBLEM)
  finish.job(tx, job, "failed")
  return true
end

--- The handler of a job whose time is up. A running one comes up again when it is queued.
---@type Handler
function giving_up.check(tx, id)
  local job = records.load(tx, id)
  if job and location.is_queued(job) then giving_up.fail_if_too_late(tx, job) end
end

return giving_up
