--- The one way out. However a job ends, it passes through here, and its listeners are told.
local agenda = require("runtime.agenda")
local batches = require("runtime.batches")
local errors = require("runtime.errors")
local location = require("jobs.location")
local logs = require("jobs.logs")
local packing = require("runtime.packing")
local pins = require("jobs.pins")
local records = require("jobs.records")
local stats = require("jobs.stats")
local tasks = require("jobs.tasks")

local call = redis.call
local finish = {}

--- A larger result is kept apart, so that reading a job's state stays cheap.
finish.INLINE_BYTES = 16 * 1024

---@class Listener It must be safe to tell twice, since it is told again after an error.
---@field name string
---@field applies fun(job: Job): any
---@field tell fun(tx: Transaction, job: Job)

--- main.lua fills it. None may apply to a plain job that completes: see workers.completions.
---@type Listener[]
finish.listeners = {}

---@param tx Transaction
---@param job Job
---@param ended Ended
---@param result? string Packed.
function finish.job(tx, job, ended, result)
  local bytes = #job.record + (job.extras.size or 0) + (result and #result or 0)
  if result and #result > finish.INLINE_BYTES then
    call("HSET", tx.keys.results, job.id, result)
    result = nil
  end
  if job.attempts > 1 or job.problem then
    bytes = bytes + call("HSTRLEN", tx.keys.errors, job.id)
  end
  if job.history.has_steps then
    batches.flush(tx, tx.keys.step_bytes)
    bytes = bytes + (call("HGET", tx.keys.step_bytes, job.id) or 0)
  end
  if ended == "complete" then
    logs.add_completed(tx, job.id, bytes)
  else
    logs.add(tx, job, ended, bytes)
    stats.count(tx, job, ended)
  end
  location.move(tx, job, ended, { result = result })

  for _, listener in ipairs(finish.listeners) do
    if listener.applies(job) then
      local is_done, problem = errors.try(listener.tell, tx, job)
      if not is_done then
        agenda.set_aside(tx, agenda.item("ended", job.id .. "\t" .. listener.name), problem)
      end
    end
  end
end

--- Tells a listener that raised once more.
---@type Handler
function finish.tell_again(tx, name)
  local id, listener_name = string.match(name, "^(.*)\t(.*)$")
  local job = records.load(tx, id)
  for _, listener in ipairs(finish.listeners) do
    if job and job.finished and listener.name == listener_name then listener.tell(tx, job) end
  end
end

--- Enqueues the `on_failure` of the job's task, if it has one.
---@param tx Transaction
---@param job Job
function finish.enqueue_on_failure(tx, job)
  local declared = tasks.get(tx, job.task)
  local route = declared and declared.on_failure
  if route then
    local arguments = packing.array({ packing.NIL, cmsgpack.pack(job.id) })
    local handler = records.create(tx, tx.now, nil, route, arguments)
    pins.add(tx, handler, { job.id })
    location.add(tx, handler)
  end
end

--- Ends a job that has not started in time, and returns whether it did.
---@param tx Transaction
---@param job Job
function finish.expire_if_overdue(tx, job)
  local deadline = job.extras.expires and tonumber(call("ZSCORE", tx.keys.expiries, job.id))
  if not deadline or tx.now <= deadline then return false end
  finish.job(tx, job, "expired")
  return true
end

return finish
