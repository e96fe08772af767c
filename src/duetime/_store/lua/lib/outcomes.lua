-- What a worker reports about its claims. A report on a job it does not hold changes nothing.
local outcomes = {}
local jobs, workers, finish = lib.jobs, lib.workers, lib.finish
local ENDING_BYTES = 16 * 1024 -- keeps log entries small, so that trimming stays near the cap

-- complete: running -> complete. The result of ids[i] is ARGV[results_at + i].
function outcomes.complete(worker, ids, results_at)
  local claims = call("HMGET", worker.claims, unpack(ids))
  local records = call("HMGET", keys.jobs, unpack(ids))
  local states = call("HMGET", keys.states, unpack(ids))
  call("HDEL", worker.claims, unpack(ids))

  local ending, byte = finish.new_ending("complete"), string.byte
  local add_plain, is_large, EXTRAS_AT, NIL_BYTE = finish.add_plain, finish.is_large, jobs.EXTRAS_AT, jobs.NIL_BYTE
  local head, head_claim
  for i = 1, #ids do
    local id, claim, record, result = ids[i], claims[i], records[i], ARGV[results_at + i]
    if claim and record then
      if states[i] or byte(record, EXTRAS_AT) ~= NIL_BYTE or is_large(result) then
        local job = jobs.parse(id, record, states[i])
        workers.take_back(worker, job, claim)
        job.attempts = job.attempts + 1
        if job.history.cancelled then finish.job(job, "cancelled") else finish.add(ending, job, result) end
      else
        if claim ~= head_claim then
          head, head_claim = jobs.state_head("complete", 1, workers.parse_claim(claim), now), claim
        end
        add_plain(ending, id, record, head .. result)
      end
      if ending.bytes > ENDING_BYTES then
        finish.ending(ending)
        ending = finish.new_ending("complete")
      end
    end
  end
  finish.ending(ending)
end

local function may_retry_in_place(job)
  return not (jobs.limit_of(job) or lib.lanes.is_paused(job.queue) or lib.placing.is_group_paused(job))
end

local NOT_STARTED = { decline = true, park = true, limit = true }

-- Applies any other outcome: {id, verb, problem, due kind, due ms, detail}. Returns true if the
-- worker is to run the job again at once.
--   again    failed, and is retried in the same slot    fail      failed for good
--   retry    failed -> scheduled                        snooze    -> scheduled, no attempt used
--   release  stopped, by a shutdown or a cancel         decline   not started, for a shutdown
--   park     not started: the task is unknown here      limit     not started: `detail` limits it
--   progress still running, and `detail` says how far it is
function outcomes.settle(worker, outcome)
  local id, verb, problem, detail = outcome[1], outcome[2], outcome[3], outcome[6]
  local claim = call("HGET", worker.claims, id)
  local job = claim and jobs.load(id)
  if job and verb == "progress" then
    job.history.progress = detail
    return jobs.save(job)
  end
  call("HDEL", worker.claims, id)
  if not job then return false end

  local history, placing = job.history, lib.placing
  workers.take_back(worker, job, not NOT_STARTED[verb] and claim)
  if problem then
    job.attempts, history.failures = job.attempts + 1, history.failures + 1
    jobs.record_error(job, problem)
  end
  if history.cancelled then
    if verb == "release" then job.attempts = job.attempts + 1 end
    finish.job(job, "cancelled")
  elseif verb == "fail" then
    finish.job(job, "failed")
  elseif verb == "again" and may_retry_in_place(job) then
    history.due = now
    jobs.save(job)
    call("HSET", worker.claims, id, workers.pack_claim(job.queue))
    return true
  elseif verb == "again" or verb == "retry" or verb == "snooze" then
    history.crashes = 0 -- it has run without harm, so is no longer a suspect
    -- One that needs a new permit, or has been paused, keeps its place in the line.
    local due = verb == "again" and history.due or jobs.due_time(outcome[4], outcome[5])
    local lane = placing.requeue(job, due)
    if problem then call("SADD", keys.retrying .. lane.name, id) end
  elseif verb == "park" then
    placing.requeue(job, history.due, "unknown")
  else
    if verb == "limit" then history.limit = detail end
    lib.recovery.release(job)
  end
  return false
end

return outcomes
