--- A job as users see it. Its status follows from its location and the time.
local lanes = require("jobs.lanes")
local packing = require("runtime.packing")
local problems = require("jobs.problems")
local records = require("jobs.records")
local steps = require("jobs.steps")
local tasks = require("jobs.tasks")

local call = redis.call
local status = {}

--- The status of the jobs that are in this lane and due.
---@param tx Transaction
---@param lane Lane
---@return "ready"|"waiting" status
---@return string? waits_for
function status.of_lane(tx, lane)
  if lanes.is_paused(tx, lane.queue) then return "waiting", "queue" end
  if lane.kind == "unknown" then return "waiting", "worker" end
  if lane.kind == "unfit" then return "waiting", "fit" end
  return "ready"
end

---@param tx Transaction
---@param job Job
---@return string status
---@return string? waits_for
function status.of_job(tx, job)
  if job.finished or job.location == "running" then return job.location end
  if job.history.due > tx.now then return "scheduled" end
  if job.location == "blocked" then return "waiting", job.history.waits_for end
  local in_lane, waits_for = status.of_lane(tx, lanes.of(tx, job))
  if in_lane == "ready" and job.location == "limit" then
    if call("ZSCORE", tx.keys.blocked .. job.queue, job.id) then return "waiting", "limit" end
  end
  return in_lane, waits_for
end

--- A packed StoredJob (see _store/jobs.py).
---@param tx Transaction
---@param job Job
---@param is_whole? boolean With its arguments and steps, even if they are large.
function status.describe(tx, job, is_whole)
  local its_status, waits_for = status.of_job(tx, job)
  local declared = tasks.get(tx, job.task)
  return packing.map({
    id = job.id,
    task = tasks.present_name(tx, job.task),
    hidden = declared and declared.hidden or nil,
    status = its_status,
    waits_for = waits_for,
  }, {
    record = job.record,
    state = records.pack_state(job),
    problems = problems.read(tx, job.id),
    large_payload = is_whole and job.extras.size and call("HGET", tx.keys.payloads, job.id)
      or false,
    steps = steps.read(tx, job, is_whole) or false,
  })
end

return status
