--- Some of the workers whose lease holds, by id.
local claims = require("jobs.claims")
local records = require("jobs.records")
local transaction = require("runtime.transaction")
local workers = require("workers.workers")

local call = redis.call

local MOST_NAMED, JOBS_PER_STEP = 100, 5

---@class WorkerDescription
---@field profile Profile
---@field running integer
---@field tasks string[] Those of some of its jobs.
---@field stuck string[] Those of these jobs that have not stopped when they were told to.
---@field blockage? table

---@param profile Profile
---@return WorkerDescription
local function describe(tx, profile)
  local key, tasks, stuck = claims.key(tx, profile.id), {}, {}
  local ids = call("SRANDMEMBER", key, MOST_NAMED)
  if #ids > 0 then
    local found, states = records.read(tx, ids)
    for at, record in ipairs(found) do
      local job = record and records.parse(ids[at], record, states[at])
      tasks[#tasks + 1] = job and job.task or nil
      stuck[#stuck + 1] = job and job.history.stack and job.id or nil
    end
  end
  local blockage = call("HGET", tx.keys.worker .. profile.id, "blockage")
  return {
    profile = profile,
    running = call("SCARD", key),
    tasks = tasks,
    stuck = stuck,
    blockage = blockage and cmsgpack.unpack(blockage) or nil,
  }
end

---@param tx Transaction
---@param request {after?: string}
---@return {workers: WorkerDescription[], after?: string}
return function(tx, request)
  local ids, found = call("ZRANGEBYSCORE", tx.keys.leases, tx.real_now, "+inf"), {}
  table.sort(ids)
  for _, id in ipairs(ids) do
    local profile = id > (request.after or "") and workers.profile(tx, id)
    if profile then
      found[#found + 1] = describe(tx, profile)
      if not transaction.spend(tx, 1 + #found[#found].tasks / JOBS_PER_STEP) then
        return { workers = found, after = id }
      end
    end
  end
  return { workers = found }
end
