-- What a worker reports about its claims. A report on a job it does not hold changes nothing.
-- include: recover
local ENDING_BYTES = 8192 -- keeps log entries small, so that trimming stays near the cap

local function take_back(worker, job, claim)
  if job.history.cancelled then call("SREM", worker.key .. ":cancels", job.id) end
  if claim then job.started = claim_start(claim) end
end

-- complete: running -> complete. The result of ids[i] is ARGV[results_at + i].
local function complete(worker, ids, results_at)
  if #ids == 0 then return end
  local claims = call("HMGET", worker.claims, unpack(ids))
  local records = call("HMGET", keys.jobs, unpack(ids))
  local states = call("HMGET", keys.states, unpack(ids))
  call("HDEL", worker.claims, unpack(ids))

  local ending, byte = new_ending("complete"), string.byte
  local head, head_claim
  for i = 1, #ids do
    local id, claim, record, result = ids[i], claims[i], records[i], ARGV[results_at + i]
    if claim and record then
      if states[i] or byte(record, EXTRAS_AT) ~= NIL_BYTE then
        local job = parse_job(id, record, states[i])
        take_back(worker, job, claim)
        job.attempts = job.attempts + 1
        if job.history.cancelled then
          finish_job(job, "cancelled")
        else
          add_job_to_ending(ending, job, result)
        end
      else
        if claim ~= head_claim then
          head, head_claim = state_head("complete", 1, claim_start(claim), now), claim
        end
        add_to_ending(ending, id, record, head .. result)
      end
      if ending.bytes > ENDING_BYTES then
        finish(ending)
        ending = new_ending("complete")
      end
    end
  end
  finish(ending)
end

-- Applies any other outcome: {id, verb, problem, due kind, due ms}. Returns true if the worker
-- keeps the job.
--   again    failed, and is retried at once in the same slot
--   retry    failed -> scheduled           fail     failed for good
--   snooze   -> scheduled, no attempt used  release  stopped by a shutdown
--   decline  not started, for a shutdown    park     not started: the task is unknown here
local function settle(worker, outcome)
  local id, verb, problem = outcome[1], outcome[2], outcome[3]
  local claim = call("HGET", worker.claims, id)
  if not claim then return false end
  call("HDEL", worker.claims, id)
  local job = load_job(id)
  if not job then return false end

  local history = job.history
  take_back(worker, job, verb ~= "decline" and verb ~= "park" and claim)
  if problem then
    job.attempts, history.failures = job.attempts + 1, history.failures + 1
    record_error(job, problem)
  end
  if history.cancelled then
    if verb == "release" then job.attempts = job.attempts + 1 end
    finish_job(job, "cancelled")
  elseif verb == "fail" then
    finish_job(job, "failed")
  elseif verb == "again" then
    history.due = now
    save_state(job)
    call("HSET", worker.claims, id, pack_claim(job.queue))
    return true
  elseif verb == "retry" or verb == "snooze" then
    history.crashes = 0 -- it has run without harm, so is no longer a suspect
    requeue(job, due_time(outcome[4], outcome[5]))
    if verb == "retry" then call("SADD", keys.retrying .. lane_of(job).name, id) end
  elseif verb == "park" then
    requeue(job, history.due, "unknown")
  else
    release(job)
  end
  return false
end
