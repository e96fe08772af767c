--- The jobs that one exchange hands to its worker.
local claims = require("jobs.claims")
local faults = require("runtime.faults")
local location = require("jobs.location")
local packing = require("runtime.packing")
local ready = require("jobs.ready")
local records = require("jobs.records")
local schedule = require("jobs.schedule")

local call = redis.call
local batch = {}

---@class Batch
---@field ids string[]
---@field records string[]
---@field states? table<string, string> Of the jobs that have a past.
---@field steps? table<string, string> Of those that have taken any, unless they are large.
---@field aged? string[] Those that a lower priority got for having been passed over.
---@field damaged? string[] Ids whose record is gone.

---@param jobs Batch
---@param state? string|false
function batch.add(jobs, id, record, state)
  local count = #jobs.ids + 1
  jobs.ids[count], jobs.records[count] = id, record
  if state then
    jobs.states = jobs.states or {}
    jobs.states[id] = state
  end
end

---@param jobs Batch
---@param job Job
local function add_steps(tx, jobs, job)
  jobs.steps = jobs.steps or {}
  jobs.steps[job.id] = require("jobs.steps").read(tx, job)
end

--- For a job that the worker has already.
---@param tx Transaction
---@param jobs Batch
---@param job Job
function batch.add_held(tx, jobs, job)
  batch.add(jobs, job.id, job.record, records.pack_state(job))
  if job.history.has_steps then add_steps(tx, jobs, job) end
end

--- The same, by their ids.
---@param tx Transaction
---@param jobs Batch
---@param ids string[]
function batch.add_running(tx, jobs, ids)
  for _, id in ipairs(ids) do
    local job = records.load(tx, id)
    if job then batch.add_held(tx, jobs, job) end
  end
end

---@class Claim What `start_with_checks` is to start. One serves a whole batch.
---@field worker Worker
---@field lane Lane
---@field jobs Batch
---@field job? Job Once it has been parsed.

---@param claim Claim
local function start_with_checks(tx, claim, id, record, state)
  local job = records.recall(tx, id, record, state)
  claim.job, job.taken_from = job, claim.lane
  if not require("workers.starting").may_start(tx, claim.worker, job) then return false end
  if job.history.has_steps then add_steps(tx, claim.jobs, job) end
  if state then
    location.move(tx, job, "running", { worker = claim.worker.id })
  else
    location.leave(tx, job, "running")
  end
  return true
end

--- Returns whether the worker gets the job. One without a state is left for `start_together`.
---@param claim Claim
---@param state string|false
local function pass_checks(tx, claim, id, record, state)
  claim.job = nil
  local is_done, result = faults.contain(tx, id, start_with_checks, claim, id, record, state)
  local job, lane = claim.job, claim.lane
  if not is_done and (not job or job.taken_from) then
    -- It has left the stream and gone nowhere, so it goes back into its lane for later.
    schedule.add(tx, lane, { result, id }, result)
  end
  return is_done and result
end

--- Moves jobs without a past to "running". They share one state, and a command for each key.
---@param worker Worker
---@param lane Lane
---@param ids string[]
---@param bytes? integer Of their records, if they are plain.
local function start_together(tx, worker, lane, ids, bytes)
  local claim = { worker = worker.id, claimed_at = tx.now }
  if bytes then
    claim.claimed_from, claim.record_bytes = lane.queue, math.ceil(bytes / #ids)
  end
  local state, fields = records.state_head("running", 0, nil, nil, claim) .. packing.NIL, {}
  for i = 1, #ids do
    fields[2 * i - 1], fields[2 * i] = ids[i], state
  end
  call("HSET", tx.keys.states, unpack(fields))
  call("SADD", claims.key(tx, worker.id), unpack(ids))
  claims.count(tx, lane.queue, #ids)
end

--- Starts up to `count` of the lane's jobs, and returns how many.
---@param tx Transaction
---@param jobs Batch
---@param worker Worker
---@param from ReadyLane
---@param count integer
function batch.claim(tx, jobs, worker, from, count)
  if tx.summary.jobs_due_at then schedule.top_up(tx, from.lane, count) end
  local ids, all_ids, all_records = ready.take(tx, from, count), jobs.ids, jobs.records
  if #ids == 0 then return 0 end
  local found, states = records.read(tx, ids)
  local plain, bytes, with_extras, claim, before = {}, 0, nil, nil, #all_ids
  for i = 1, #ids do
    local id, record, state = ids[i], found[i], states[i]
    if not record then
      jobs.damaged = jobs.damaged or {}
      table.insert(jobs.damaged, id)
    elseif not (state or records.has_extras(record)) then
      local at = #all_ids + 1
      all_ids[at], all_records[at], plain[#plain + 1], bytes = id, record, id, bytes + #record
    else
      claim = claim or { worker = worker, lane = from.lane, jobs = jobs }
      with_extras = with_extras or {}
      if pass_checks(tx, claim, id, record, state) then
        batch.add(jobs, id, record, state)
        with_extras[#with_extras + 1] = not state and id or nil
      end
    end
  end
  if #plain > 0 then start_together(tx, worker, from.lane, plain, bytes) end
  if with_extras and #with_extras > 0 then start_together(tx, worker, from.lane, with_extras) end
  return #all_ids - before
end

return batch
