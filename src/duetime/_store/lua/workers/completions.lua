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

local function complete_with_checks(tx, worker, at, checked)
  local id, record = checked.ids[at], checked.records[at]
  local job = record and records.parse(id, record, checked.states[at])
  if not (job and claims.is_held_by(job, worker.id)) then return end
  job.attempts, job.started = job.attempts + 1, job.history.claimed_at
  if job.history.cancelled then
    finish.job(tx, job, "cancelled")
  else
    finish.job(tx, job, "complete", checked.results[at])
  end
end

---@param checked {ids: string[], states: string[], results: string[], records?: (string|false)[]}
local function complete_each(tx, worker, checked)
  batches.flush(tx, tx.keys.jobs)
  checked.records, tx.turns_to_pass = call("HMGET", tx.keys.jobs, unpack(checked.ids)), {}
  for at, id in ipairs(checked.ids) do
    faults.contain(tx, id, complete_with_checks, worker, at, checked)
  end
  transaction.spend(tx, #checked.ids / 4) -- even the largest report leaves the agenda some steps
  local sequences = tx.turns_to_pass --[=[@as string[]]=]
  tx.turns_to_pass = nil
  if #sequences > 0 then require("flow.order").pass_turns(tx, sequences) end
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
  local shared_state, claim, head, checked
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
      checked = checked or { ids = {}, states = {}, results = {} }
      local at = #checked.ids + 1
      checked.ids[at], checked.states[at], checked.results[at] = id, state, result
    end
  end
  if checked then complete_each(tx, worker, checked) end
  if #plain > 0 then
    call("HSET", tx.keys.states, unpack(fields))
    call("SREM", claims.key(tx, worker.id), unpack(plain))
  end
end

return completions
