--- Some of the workers whose lease holds, by id.
local claims = require("jobs.claims")
local records = require("jobs.records")
local transaction = require("runtime.transaction")
local workers = require("workers.workers")

local call = redis.call

local MOST_NAMED, JOBS_PER_STEP = 100, 5

local function tasks_of(tx, job_ids)
  local tasks = {}
  for at, record in ipairs(#job_ids > 0 and records.read(tx, job_ids) or {}) do
    tasks[#tasks + 1] = record and records.parse(job_ids[at], record).task or nil
  end
  return tasks
end

--- `tasks` has those of some of a worker's running jobs.
---@param tx Transaction
---@param request {after?: string}
---@return {workers: {profile: Profile, running: integer, tasks: string[]}[], after?: string}
return function(tx, request)
  local ids, found = call("ZRANGEBYSCORE", tx.keys.leases, tx.real_now, "+inf"), {}
  table.sort(ids)
  for _, id in ipairs(ids) do
    local profile = id > (request.after or "") and workers.profile(tx, id)
    if profile then
      local key = claims.key(tx, id)
      local tasks = tasks_of(tx, call("SRANDMEMBER", key, MOST_NAMED))
      found[#found + 1] = { profile = profile, running = call("SCARD", key), tasks = tasks }
      if not transaction.spend(tx, 1 + #tasks / JOBS_PER_STEP) then
        return { workers = found, after = id }
      end
    end
  end
  return { workers = found }
end
