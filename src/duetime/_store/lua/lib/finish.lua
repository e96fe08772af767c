-- finish: the one way out. However a job ends, it passes through here.
-- include: groups retention

-- Jobs that end together with one status. `states` alternates ids and packed states, and `jobs`
-- holds those that are not plain.
local function new_ending(status)
  return { status = status, ids = {}, states = {}, bytes = 0, jobs = {} }
end

local function finish(ending)
  if #ending.ids == 0 then return end
  call("HSET", keys.states, unpack(ending.states))
  retain(ending.status, ending.ids, ending.bytes)
  end_runs(ending.jobs)
end

local function add_to_ending(ending, id, record, state)
  local count = #ending.ids + 1
  ending.ids[count], ending.states[2 * count - 1], ending.states[2 * count] = id, id, state
  ending.bytes = ending.bytes + #record + #state
end

local function add_job_to_ending(ending, job, result)
  job.status, job.finished = ending.status, now
  add_to_ending(ending, job.id, job.record, pack_state(job, result))
  ending.bytes = ending.bytes + (job.extras.size or 0) + call("HSTRLEN", keys.errors, job.id)
  ending.jobs[#ending.jobs + 1] = job
end

local function finish_job(job, status)
  local ending = new_ending(status)
  add_job_to_ending(ending, job)
  finish(ending)
end
