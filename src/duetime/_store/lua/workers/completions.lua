--- A worker's report of the jobs that have completed. One that it does not hold changes nothing.
local batches = require("runtime.batches")
local claims = require("jobs.claims")
local faults = require("runtime.faults")
local finish = require("jobs.finish")
local logs = require("jobs.logs")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local completions = {}

local function complete_with_checks(tx, worker, id, state, result)
  local record = call("HGET", tx.keys.jobs, id)
  local job = record and records.parse(id, record, state)
  if not (job and claims.is_held_by(job, worker.id)) then return end
  job.attempts, job.started = job.attempts + 1, job.history.claimed_at
  if job.history.cancelled then
    finish.job(tx, job, "cancelled")
  else
    finish.job(tx, job, "complete", result)
  end
end

--- For the state that plain jobs share while this worker runs them, returns their claim and the
--- state that they end with, less its result.
---@param worker Worker
---@return History? claim
---@return string? head
local function read_plain_claim(tx, worker, state)
  local _, _, _, _, claim = records.parse_state(state)
  if not (claim and claim.record_bytes) or claim.due or claim.worker ~= worker.id then
    return nil
  end
  return claim, records.state_head("complete", 1, claim.claimed_at, tx.now, nil)
end

--- No listener applies to a plain job, so for those this does what `finish.job` does, with a
--- command for each key.
---@param tx Transaction
---@param worker Worker
---@param ids string[]
---@param results string[] Packed, one for each id.
function completions.record(tx, worker, ids, results)
  if tx.caches.batches then batches.flush(tx, tx.keys.states) end
  local states, plain, fields = call("HMGET", tx.keys.states, unpack(ids)), {}, {}
  local shared_state, claim, head
  for i = 1, #ids do
    local id, state, result = ids[i], states[i], results[i]
    if state and state ~= shared_state then
      shared_state, claim, head = state, read_plain_claim(tx, worker, state)
    end
    if state and claim and #result <= finish.INLINE_BYTES then
      local count = #plain + 1
      plain[count], fields[2 * count - 1], fields[2 * count] = id, id, head .. result
      claims.count(tx, claim.claimed_from, -1)
      logs.add_completed(tx, id, claim.record_bytes + #result)
    elseif state then
      faults.contain(tx, id, complete_with_checks, worker, id, state, result)
      transaction.spend(tx, 0.25) -- even the largest report leaves the agenda some steps
    end
  end
  if #plain > 0 then
    call("HSET", tx.keys.states, unpack(fields))
    call("SREM", claims.key(tx, worker.id), unpack(plain))
  end
end

return completions
