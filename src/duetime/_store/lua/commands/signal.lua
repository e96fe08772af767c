--- Sends a signal to a job, or to the job that holds a key. The blob is its value.
local records = require("jobs.records")
local unique = require("flow.unique")
local waits = require("flow.waits")

---@class SignalRequest It has `job_id`, or else the next three.
---@field name string
---@field job_id? string
---@field task? string
---@field aliases? string[]
---@field key? string

--- A job that is being cancelled will receive nothing, but its follow-up may.
---@param request SignalRequest
---@return Job?
local function find_by_key(tx, request)
  local _, holder_id, follow_up_id = unique.find(tx, request.task, request.key, request.aliases)
  local holder = holder_id and records.load(tx, holder_id)
  return holder and holder.history.cancelled and follow_up_id and records.load(tx, follow_up_id)
    or holder
end

--- The answer has the `job_id` if a job got it. It refuses with "not_found" or "full".
---@param tx Transaction
---@param request SignalRequest
---@param blobs string[]
---@return Answer
return function(tx, request, blobs)
  local job = request.job_id and records.load(tx, request.job_id)
    or request.key and find_by_key(tx, request)
  if not job then return { refusal = request.job_id and "not_found" } end
  if job.finished or job.history.cancelled then return {} end
  if not waits.signal(tx, job, request.name, (unpack(blobs))) then return { refusal = "full" } end
  return { job_id = job.id }
end
