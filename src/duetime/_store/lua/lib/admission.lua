-- A new job that has a key, a limit or parents.
-- `request` has what is not stored: `replace`, the `caller`'s job id, `parents` and `has_more`.
local admission = {}
local jobs, placing = lib.jobs, lib.placing

local function store(job, payload)
  call("HSET", keys.jobs, job.id, job.record)
  if payload then call("HSET", keys.payloads, job.id, payload) end
end

-- replace: the job keeps its id, and takes the new arguments, options and due time.
local function replace(old, new, payload)
  placing.withdraw(old)
  call("HDEL", keys.payloads, old.id)
  new.id, new.attempts = old.id, old.attempts
  for _, name in ipairs({ "blockers", "waits_for", "parents", "has_dependents" }) do
    new.history[name] = old.history[name]
  end
  store(new, payload)
  placing.requeue(new, new.history.due)
end

-- Returns the id of the job that stands for this one, or nil if this one is to be stored.
local function resolve_key(job, payload, request)
  local unique = lib.unique
  local holder_id, follow_up_id, is_complete = unique.find(job.task, job.extras.key)
  if is_complete and not request.replace then return holder_id end
  local holder = holder_id and not is_complete and jobs.load(holder_id)
  if not holder then return unique.set(job, job.id) end
  -- With no worker about, a job may be past its `expires`, and must not stand for a new one.
  for _, other in ipairs({ holder, follow_up_id and jobs.load(follow_up_id) or nil }) do
    if other.extras.expires and lib.control.expire_if_overdue(other) then return resolve_key(job, payload, request) end
  end

  local is_from_holder, is_cancelled = request.caller == holder_id, holder.history.cancelled
  if is_from_holder and is_cancelled then return holder_id end
  if not (request.replace or is_from_holder or is_cancelled) then return holder_id end

  if follow_up_id then
    if request.replace then replace(jobs.load(follow_up_id), job, payload) end
    return follow_up_id
  end
  if not lib.workers.find_claims({ holder_id })[holder_id] then
    if request.replace then replace(holder, job, payload) end
    return holder_id
  end
  unique.set(job, holder_id, job.id)
  placing.add_blocker(job, "key")
end

-- Returns the id that the caller gets.
function admission.admit(job, payload, request)
  local other_id = job.extras.key and resolve_key(job, payload, request)
  if other_id then return other_id end
  store(job, payload)
  if not request.parents or lib.dependents.link(job, request.parents, request.has_more) then
    if job.history.blockers then jobs.save(job) end
    placing.place(job)
  end
  return job.id
end

return admission
