--- A job that sleeps or waits for a signal. It is blocked, and one script ends its wait and stores
--- the outcome. So a signal that races with the wait or its timeout is either that outcome or kept.
local agenda = require("runtime.agenda")
local location = require("jobs.location")
local packing = require("runtime.packing")
local records = require("jobs.records")
local signals = require("flow.signals")
local steps = require("jobs.steps")

local waits = {}

---@class Wait
---@field kind "sleep"|"receive"
---@field name string
---@field count integer How often a call of this kind and name has come before.
---@field millis? integer Nil for no timeout.
---@field began? integer
---@field ends_at? integer

local function item_of(job) return agenda.item("wait", job.id) end

---@param job Job
---@param outcome "done"|"timeout"
---@param value? string Packed.
local function store(tx, job, outcome, value)
  local wait = job.history.wait --[[@as Wait]]
  local fields = cmsgpack.pack(wait.kind, wait.name, wait.count, tx.now - wait.began, outcome)
  steps.add(tx, job, fields .. (value or packing.NIL))
  job.history.wait = nil
end

--- For a job whose worker has reported the wait. The caller queues it.
---@param tx Transaction
---@param job Job
---@param wait Wait
function waits.begin(tx, job, wait)
  wait.began, wait.ends_at = tx.now, wait.millis and records.due_time(tx, "d", wait.millis)
  job.history.wait = wait
  local value = wait.kind == "receive"
    and job.history.has_steps
    and signals.take(tx, job, wait.name)
  if value then return store(tx, job, "done", value) end
  steps.resize(tx, job, 0)
  location.add_blocker(job, wait.kind)
  if wait.ends_at then agenda.schedule(tx, item_of(job), wait.ends_at) end
end

--- For a job that has ended while it waited.
---@param tx Transaction
---@param job Job
function waits.call_off(tx, job)
  if job.history.wait.ends_at then agenda.schedule(tx, item_of(job), nil) end
end

--- Ends the wait of a blocked job, which goes on at `due`.
---@param tx Transaction
---@param job Job
---@param outcome "done"|"timeout"
---@param value? string Packed.
function waits.finish(tx, job, outcome, due, value)
  local kind = job.history.wait.kind
  waits.call_off(tx, job)
  store(tx, job, outcome, value)
  location.remove_blocker(tx, job, kind, due)
end

--- A sleep is over. A receive has no outcome, so the task comes to it again, unless it has changed.
---@param tx Transaction
---@param job Job
function waits.cut_short(tx, job)
  if job.history.wait.kind == "sleep" then return waits.finish(tx, job, "done", tx.now) end
  waits.call_off(tx, job)
  job.history.wait = nil
  location.remove_blocker(tx, job, "receive", tx.now)
end

--- The handler of a wait whose time is up.
---@type Handler
function waits.time_out(tx, id)
  local job = records.load(tx, id)
  local wait = job and job.location == "blocked" and job.history.wait
  if not (job and wait) then return nil end
  if not wait.ends_at or wait.ends_at > tx.now then return wait.ends_at end -- it is a later wait
  waits.finish(tx, job, wait.kind == "sleep" and "done" or "timeout", wait.ends_at)
end

--- Gives a job a signal. Returns whether it had room for it.
---@param tx Transaction
---@param job Job
---@param name string
---@param value string Packed.
function waits.signal(tx, job, name, value)
  local wait = job.history.wait
  if wait and wait.kind == "receive" and wait.name == name then
    waits.finish(tx, job, "done", tx.now, value)
    return true
  end
  if not signals.add(tx, job, name, value) then return false end
  records.save_state(tx, job)
  return true
end

return waits
