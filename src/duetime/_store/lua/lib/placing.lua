-- Where a job that no worker has is kept: in a lane, in its limit's pen, or blocked.
-- `history.blockers` counts what it waits for, and `history.waits_for` names their kind.
local placing = {}
local jobs, lanes = lib.jobs, lib.lanes

function placing.is_group_paused(job)
  local run = job.extras.run
  return run and run[4] and lib.groups.load(run[4]).stored.status == "paused"
end

local function lane_of(job)
  local hold, run = job.history.hold, job.extras.run
  if hold == "unknown" or hold == "suspect" then
    hold = hold .. "\t" .. job.task
  elseif jobs.limit_of(job) then
    hold = "limited"
  end
  return lanes.find(job.priority, job.queue, run and run[4], hold)
end

function placing.arm_expiry(job)
  if job.extras.expires and not job.started then
    call("ZADD", keys.expiries, "NX", job.history.due + job.extras.expires, job.id)
  end
end

-- Puts a job where its history says, and returns its lane.
function placing.place(job)
  local lane, due = lane_of(job), job.history.due
  placing.arm_expiry(job)
  if job.history.blockers then
    call("ZADD", keys.blocked .. job.queue, due, job.id)
    lanes.mark_in_use(lane)
  elseif lane.hold == "limited" then
    lib.limits.hold(job, lane)
  elseif due == now and lane.hold == "" and not lanes.is_overdue(lane) then
    lanes.make_ready(lane, { job.id })
  else
    lanes.schedule(lane, { due, job.id }, due)
  end
  return lane
end

-- requeue: running or ended -> scheduled
function placing.requeue(job, due, hold)
  job.history.due, job.history.hold = due, hold
  if job.extras.run then lib.runs.refresh(job) end
  local must_be_alone = job.history.crashes > 0 and lib.recovery.is_suspect(job)
  if must_be_alone and not jobs.limit_of(job) then job.history.hold = "suspect" end
  jobs.save(job)
  return placing.place(job)
end

-- Takes a job that no worker has out of its place. `is_taken`: it has just left its stream.
function placing.withdraw(job, is_taken)
  local lane = lane_of(job)
  call("SREM", keys.retrying .. lane.name, job.id)
  call("ZREM", keys.expiries, job.id)
  local is_out
  if job.history.blockers then
    is_out = call("ZREM", keys.blocked .. job.queue, job.id)
  elseif lane.hold == "limited" then
    is_out = lib.limits.withdraw(job, lane)
  else
    is_out = call("ZREM", lane.due, job.id) == 1
    if lane.hold == "suspect" and jobs.limit_of(job) then lib.limits.give_back(job) end
  end
  if not (is_out or is_taken) then lanes.mark_void(lane, job.id, 1) end
end

-- For a job that is in no place. The caller saves and places it.
function placing.add_blocker(job, waits_for)
  job.history.blockers, job.history.waits_for = (job.history.blockers or 0) + 1, waits_for
end

function placing.remove_blocker(job)
  local history = job.history
  history.blockers = history.blockers - 1
  if history.blockers > 0 then return jobs.save(job) end
  history.blockers, history.waits_for, history.parents = nil, nil, nil
  call("ZREM", keys.blocked .. job.queue, job.id)
  placing.requeue(job, math.max(history.due, now))
end

return placing
