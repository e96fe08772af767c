-- release and recover: running -> scheduled, using no retry.
-- include: finish workers
local CRASHES_BEFORE_ISOLATION = 2

local function release(job)
  if job.history.cancelled then return finish_job(job, "cancelled") end
  local is_suspect = job.history.crashes >= CRASHES_BEFORE_ISOLATION
  requeue(job, job.history.due, is_suspect and "suspect" or "returned")
end

-- `cause` is "crash" if a supervisor saw the process die, and "lease" if the worker went silent.
local function recover(job, worker, cause, message)
  job.attempts, job.history.crashes = job.attempts + 1, job.history.crashes + 1
  record_error(job, { cause == "crash" and "WorkerCrashed" or "WorkerLost", message, "" })
  local is_culprit = (worker.kind == "solo" and cause == "crash")
    or (worker.kind == "unsupervised" and job.history.crashes > CRASHES_BEFORE_ISOLATION)
  if is_culprit and not job.history.cancelled then return finish_job(job, "failed") end
  release(job)
end

-- Removes a worker and takes back its jobs. With no `cause` it left in good order.
local function dismiss(worker, cause, message)
  local key, claims = worker.key, call("HGETALL", worker.claims)
  call("ZREM", keys.leases, worker.id)
  call("DEL", key, worker.claims, key .. ":tasks", key .. ":cancels", key .. ":bell")
  for i = 1, #claims, 2 do
    local job = load_job(claims[i])
    if job then
      job.started = claim_start(claims[i + 1])
      if cause then recover(job, worker, cause, message) else release(job) end
    end
  end
  -- This worker may have been the only one with its timer set for the next due job.
  local next_lane = call("ZRANGE", keys.due_lanes, 0, 0)[1]
  if next_lane then lanes_to_ring[get_lane(next_lane)] = true end
end
