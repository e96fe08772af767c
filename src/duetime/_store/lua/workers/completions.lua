--- A worker's report of the jobs that have completed. One that it does not hold changes nothing.
local claims = require("jobs.claims")
local faults = require("runtime.faults")
local finish = require("jobs.finish")
local records = require("jobs.records")
local retention = require("jobs.retention")
local transaction = require("runtime.transaction")

local call = redis.call
local completions = {}

local function complete_with_checks(tx, worker, id, record, state, result)
  faults.contain(tx, id, function()
    local job = records.parse(id, record, state)
    if not claims.is_held_by(job, worker.id) then return end
    job.attempts, job.started = job.attempts + 1, job.history.claimed_at
    if job.history.cancelled then
      finish.job(tx, job, "cancelled")
    else
      finish.job(tx, job, "complete", result)
    end
  end)
  transaction.spend(tx, 0.5)
end

--- For the state that a batch of plain jobs shares while this worker runs them, returns the state
--- that they end with, less its result, and their queue.
---@param worker Worker
---@return string? head
---@return string? queue
local function plain_ending(tx, worker, state)
  local _, _, _, _, history = records.parse_state(state)
  if not history or history.due or history.worker ~= worker.id then return nil end
  return records.state_head("complete", 1, history.claimed_at, tx.now, nil), history.claimed_from
end

--- No listener applies to a plain job, so for those this does what `finish.job` does, with a
--- command for each key.
---@param tx Transaction
---@param worker Worker
---@param ids string[]
---@param results string[] Packed, one for each id.
function completions.record(tx, worker, ids, results)
  local found, states = records.read(tx, ids)
  local plain, fields, counted = {}, {}, 0
  local shared_state, head, queue
  for i = 1, #ids do
    local id, record, state, result = ids[i], found[i], states[i], results[i]
    if record and state then
      if state ~= shared_state then
        if queue then claims.count(tx, queue, counted - #plain) end
        shared_state, counted = state, #plain
        head, queue = plain_ending(tx, worker, state)
      end
      if head and #result <= finish.INLINE_BYTES then
        local count = #plain + 1
        plain[count], fields[2 * count - 1], fields[2 * count] = id, id, head .. result
        retention.retain(tx, "complete", id, #record + #result)
      else
        complete_with_checks(tx, worker, id, record, state, result)
      end
    end
  end
  if queue then claims.count(tx, queue, counted - #plain) end
  if #plain > 0 then
    call("HSET", tx.keys.states, unpack(fields))
    call("SREM", claims.key(tx, worker.id), unpack(plain))
  end
end

return completions
