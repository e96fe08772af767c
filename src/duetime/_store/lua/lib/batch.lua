-- The jobs that one exchange hands to its `worker`.
local batch = { ids = {}, records = {}, states = {}, damaged = {}, aged = {} }
local jobs = lib.jobs
local PERMIT_KEPT_FOR = 10000

local known = {}
local function is_known(task)
  if known[task] == nil then known[task] = lib.workers.knows(batch.worker.key, task) end
  return known[task]
end

-- For a job just taken from `lane`. Returns false if it has gone elsewhere instead.
local function may_start(job, lane)
  local placing, history = lib.placing, job.history
  if history.failures > 0 then call("SREM", keys.retrying .. lane.name, job.id) end
  if job.extras.expires and not job.started then
    if lib.control.expire_if_overdue(job, true) then return false end
    call("ZREM", keys.expiries, job.id)
  end

  local is_limited, is_paused = jobs.limit_of(job), placing.is_group_paused(job)
  if is_paused or (is_limited and not is_known(job.task)) then -- so that it uses up no permit
    placing.withdraw(job, true)
    if is_paused then placing.add_blocker(job, "group") end
    placing.requeue(job, history.due, not is_paused and "unknown" or nil)
    return false
  end
  if not is_limited or lane.hold == "suspect" then return true end

  -- A limited suspect takes its permit first, or it would lose each race while its process starts.
  local has_permit = lib.limits.acquire(job, lane)
  if has_permit and (history.crashes == 0 or not lib.recovery.is_suspect(job)) then return true end
  placing.requeue(job, history.due, has_permit and "suspect" or nil)
  if has_permit then lib.agenda.at("suspect\t" .. job.id, now + PERMIT_KEPT_FOR) end
  return false
end

-- With a `lane`, the jobs are started from it; without, the worker holds them already.
function batch.add(ids, lane)
  if #ids == 0 then return end
  local records = call("HMGET", keys.jobs, unpack(ids))
  local states = call("HMGET", keys.states, unpack(ids))
  local all_ids, all_records, count = batch.ids, batch.records, #batch.ids
  local byte, EXTRAS_AT, NIL_BYTE = string.byte, jobs.EXTRAS_AT, jobs.NIL_BYTE
  for i = 1, #ids do
    local id, record, state = ids[i], records[i], states[i]
    if not record then
      batch.damaged[#batch.damaged + 1] = id
    elseif
      not lane
      or (not state and byte(record, EXTRAS_AT) == NIL_BYTE)
      or may_start(jobs.parse(id, record, state), lane)
    then
      count = count + 1
      all_ids[count], all_records[count] = id, record
      if state then batch.states[#batch.states + 1] = cmsgpack.pack(id) .. state end
    end
  end
end

-- Five values: the ids whose record is gone, those of aged jobs, all ids, their records, and a map
-- to the states of those that have one.
function batch.pack()
  return cmsgpack.pack(batch.damaged, batch.aged, batch.ids)
    .. struct.pack(">BI4", 0xdd, #batch.records) .. table.concat(batch.records)
    .. struct.pack(">BI4", 0xdf, #batch.states) .. table.concat(batch.states)
end

return batch
