-- finish: the one way out. However a job ends, it passes through `finish.ending`, which frees its
-- key, releases what waited for it and tells its rule or backfill.
local finish = {}
local jobs = lib.jobs
local INLINE_BYTES = 16 * 1024

-- Jobs that end together with one status. `states` alternates ids and packed states, and `jobs`
-- holds those that are not plain.
function finish.new_ending(status)
  return { status = status, ids = {}, states = {}, bytes = 0, jobs = {} }
end

function finish.is_large(result)
  return #result > INLINE_BYTES
end

function finish.add_plain(ending, id, record, state)
  local count = #ending.ids + 1
  ending.ids[count], ending.states[2 * count - 1], ending.states[2 * count] = id, id, state
  ending.bytes = ending.bytes + #record + #state
end

function finish.add(ending, job, result)
  local bytes = job.extras.size or 0
  job.status, job.finished = ending.status, now
  if result and finish.is_large(result) then
    call("HSET", keys.results, job.id, result)
    bytes, result = bytes + #result, nil
  end
  if job.attempts > 1 or job.problem then bytes = bytes + call("HSTRLEN", keys.errors, job.id) end
  finish.add_plain(ending, job.id, job.record, jobs.pack_state(job, result))
  ending.bytes = ending.bytes + bytes
  ending.jobs[#ending.jobs + 1] = job
end

local function enqueue_on_failure(job)
  local task = call("HGET", keys.tasks, job.task)
  local handler = task and cmsgpack.unpack(task).on_failure
  if handler then
    local arguments = "\146" .. jobs.NIL .. cmsgpack.pack(job.id)
    lib.placing.place(jobs.create(now, nil, handler, arguments))
  end
end

function finish.ending(ending)
  if #ending.ids == 0 then return end
  local status = ending.status
  call("HSET", keys.states, unpack(ending.states))
  for _, job in ipairs(ending.jobs) do
    if job.extras.key then lib.unique.release(job) end
    if job.history.has_dependents then lib.dependents.parent_ended(job) end
    if job.extras.run then lib.runs.ended(job) end
    if status ~= "complete" then lib.stats.count(job.queue, status) end
    if status == "failed" or status == "expired" then enqueue_on_failure(job) end
  end
  lib.retention.retain(status, ending.ids, ending.bytes)
end

function finish.job(job, status)
  local ending = finish.new_ending(status)
  finish.add(ending, job)
  finish.ending(ending)
end

return finish
