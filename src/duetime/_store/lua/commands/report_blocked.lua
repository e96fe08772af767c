--- Speaks for a worker whose event loop is blocked, and so makes no exchange. It claims nothing.
--- The blobs are the results of the completed jobs.
local completions = require("workers.completions")
local outcomes = require("workers.outcomes")
local workers = require("workers.workers")

local call = redis.call

---@class BlockedReport
---@field worker_id string
---@field blockage? table Shown with the worker until a report has none. See _model/records.py.
---@field completed string[]
---@field outcomes Outcome[]

--- `last_claims` are from the worker's last exchange, whose reply it may not have read.
---@param tx Transaction
---@param request BlockedReport
---@param results string[]
---@return {cancels?: string[], last_claims?: string[]}
return function(tx, request, results)
  local worker = workers.load(tx, request.worker_id)
  if not worker then return {} end
  outcomes.record(tx, worker, request.outcomes)
  if #results > 0 then completions.record(tx, worker, request.completed, results) end
  if request.blockage then
    call("HSET", worker.key, "blockage", cmsgpack.pack(request.blockage))
  else
    call("HDEL", worker.key, "blockage")
  end
  local last_claims = call("HGET", worker.key, "last_claims")
  return {
    cancels = call("SMEMBERS", worker.key .. ":cancels"),
    last_claims = last_claims and cmsgpack.unpack(last_claims) or nil,
  }
end
