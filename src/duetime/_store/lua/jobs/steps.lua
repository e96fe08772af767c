--- The calls that a job has finished: its steps, sleeps and receives. Each is an array that begins
--- with the time at which it finished. The rest is for workers: see _store/steps.py.
local batches = require("runtime.batches")
local claims = require("jobs.claims")
local packing = require("runtime.packing")
local records = require("jobs.records")

local call = redis.call
local steps = {}

local HEAD = packing.array_head(7)
local INLINE_BYTES = 16 * 1024 -- more are read on their own, as large arguments are

local function bytes_of(tx, id)
  batches.flush(tx, tx.keys.step_bytes)
  return tonumber(call("HGET", tx.keys.step_bytes, id)) or 0
end

--- Counts what the job's steps and signals take. The caller saves its state.
---@param tx Transaction
---@param job Job
---@param change integer
function steps.resize(tx, job, change)
  job.history.has_steps, tx.summary.has_steps = true, true
  batches.flush(tx, tx.keys.step_bytes)
  call("HINCRBY", tx.keys.step_bytes, job.id, change)
end

--- The caller saves the job's state.
---@param tx Transaction
---@param job Job
---@param fields string Packed: all but the time.
function steps.add(tx, job, fields)
  local step = HEAD .. cmsgpack.pack(tx.now) .. fields
  call("RPUSH", tx.keys.steps .. job.id, step)
  steps.resize(tx, job, #step)
end

--- If the job's last call is a receive that timed out, it is to wait again.
---@param tx Transaction
---@param job Job
function steps.forget_timeout(tx, job)
  local last = call("LINDEX", tx.keys.steps .. job.id, "-1")
  if last and select(7, cmsgpack.unpack_limit(last, 6, #HEAD)) == "timeout" then
    call("RPOP", tx.keys.steps .. job.id)
    steps.resize(tx, job, -#last)
  end
end

--- Stores what a worker reports, for the jobs that it holds. Only a job's first reads its state.
---@param tx Transaction
---@param worker_id string
---@param ids string[]
---@param blobs string[] The last of them are the steps, one for each id.
function steps.record(tx, worker_id, ids, blobs)
  local keys, head, offset = tx.keys, HEAD .. cmsgpack.pack(tx.now), #blobs - #ids
  local are_held = call("SMISMEMBER", claims.key(tx, worker_id), unpack(ids))
  local stored, sizes = call("HMGET", keys.step_bytes, unpack(ids)), {}
  for at, id in ipairs(ids) do
    local size = sizes[id] or stored[at]
    local job = are_held[at] == 1 and not size and records.load(tx, id)
    if job then
      job.history.has_steps, tx.summary.has_steps, size = true, true, 0
      records.save_state(tx, job)
    end
    if are_held[at] == 1 and size then
      local step = head .. blobs[offset + at]
      call("RPUSH", keys.steps .. id, step)
      sizes[id] = size + #step
      batches.write(tx, "HSET", keys.step_bytes, id, string.format("%d", sizes[id]))
    end
  end
end

--- The job's calls as a packed array. Nil if it has none, or if they are large and not `is_whole`.
---@param tx Transaction
---@param job Job
---@param is_whole? boolean
---@return string?
function steps.read(tx, job, is_whole)
  if job.history.has_steps and (is_whole or bytes_of(tx, job.id) <= INLINE_BYTES) then
    return packing.array(call("LRANGE", tx.keys.steps .. job.id, "0", "-1"))
  end
end

return steps
