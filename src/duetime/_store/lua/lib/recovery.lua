-- release and recover: running -> scheduled, using no retry.
local recovery = {}
local jobs, workers = lib.jobs, lib.workers
local CRASHES_BEFORE_ISOLATION = 2

function recovery.is_suspect(job)
  return job.history.crashes >= CRASHES_BEFORE_ISOLATION
end

function recovery.release(job)
  if job.history.cancelled then return lib.finish.job(job, "cancelled") end
  lib.placing.requeue(job, job.history.due, "returned")
end

-- No process has come for a limited suspect, so it goes back to its pen and lets others run.
function recovery.return_permit(id)
  local job = jobs.load(id)
  if job and job.status == "open" and job.history.hold == "suspect" and not workers.find_claims({ id })[id] then
    lib.placing.withdraw(job)
    lib.placing.requeue(job, job.history.due)
  end
end

local function recover(job, worker, problem)
  local was_suspect = recovery.is_suspect(job)
  job.attempts, job.history.crashes = job.attempts + 1, job.history.crashes + 1
  jobs.record_error(job, problem)
  local is_culprit = (worker.kind == "solo" and problem[1] ~= "WorkerLost")
    or (worker.kind == "unsupervised" and was_suspect)
  if is_culprit and not job.history.cancelled then return lib.finish.job(job, "failed") end
  recovery.release(job)
end

-- Removes a worker and takes back its jobs. `problem` is what their histories are to say: of type
-- "WorkerLost" if it went silent, and nil if it left in good order.
function recovery.dismiss(worker, problem)
  local key, claims = worker.key, call("HGETALL", worker.claims)
  call("ZREM", keys.leases, worker.id)
  if call("EXISTS", key .. ":rules") == 1 then lib.declarations.retract(worker, problem ~= nil) end
  call("UNLINK", key, worker.claims, key .. ":tasks", key .. ":rules", key .. ":cancels", key .. ":bell")
  for i = 1, #claims, 2 do
    local job = jobs.load(claims[i])
    if job then
      workers.take_back(worker, job, claims[i + 1])
      if problem then recover(job, worker, problem) else recovery.release(job) end
    end
  end
  -- This worker may have been the only one with its timer set for the next due job.
  local next_lane = call("ZRANGE", keys.due_lanes, 0, 0)[1]
  if next_lane then lib.lanes.wake(lib.lanes.get(next_lane)) end
end

return recovery
