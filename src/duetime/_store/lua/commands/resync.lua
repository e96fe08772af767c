--- The server has lost some of a worker's exchanges, as in a failover. This brings its claims in
--- line with the jobs that the worker has, so that they need not run again.
--- It takes a few calls: one for each batch of the worker's jobs, and then others that go through
--- the server's claims. The last of those puts the worker in step.
local claims = require("jobs.claims")
local collections = require("runtime.collections")
local location = require("jobs.location")
local outcomes = require("workers.outcomes")
local records = require("jobs.records")
local workers = require("workers.workers")

local call = redis.call

local CLAIMS_BATCH = 100

---@class ResyncRequest
---@field worker_id string
---@field number integer Of the exchange that the worker will send next.
---@field held? string[] Jobs that the worker has.
---@field lost? string[] Claims whose reports were lost.
---@field scan? string Asks for the claims from this cursor on.
---@field is_last? boolean

--- A job whose claim was lost is taken again, unless it would need a permit or waits for something.
---@param worker Worker
local function may_keep(tx, worker, id)
  local job = records.load(tx, id)
  if job and job.location == "lane" and not job.limit then
    location.move(tx, job, "running", { worker = worker.id })
  end
  return job and claims.is_held_by(job, worker.id)
end

---@param tx Transaction
---@param request ResyncRequest
---@return {revoked?: string[], claimed?: string[], scan?: string}
return function(tx, request)
  local worker = workers.load(tx, request.worker_id)
  if not worker then return { revoked = request.held } end
  if worker.exchange >= request.number then return {} end -- a late copy

  local reply = { revoked = {} }
  for _, id in ipairs(request.held or {}) do
    if not may_keep(tx, worker, id) then table.insert(reply.revoked, id) end
  end
  for _, id in ipairs(request.lost or {}) do
    outcomes.record(tx, worker, { { job_id = id, verb = "release" } })
  end
  if request.scan then
    local key = claims.key(tx, worker.id)
    reply.claimed, reply.scan = collections.scan("SSCAN", key, request.scan, CLAIMS_BATCH)
  end
  if request.is_last then
    call("HSET", worker.key, "exchange", string.format("%d", request.number - 1))
  end
  return reply
end
