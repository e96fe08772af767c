--- Job keys. A key is held by one unfinished job, which may have one follow-up waiting for it.
--- After that job completes, it may keep the key for its key_ttl.
local collections = require("runtime.collections")
local finish = require("jobs.finish")
local location = require("jobs.location")
local order = require("flow.order")
local records = require("jobs.records")
local tasks = require("jobs.tasks")
local transaction = require("runtime.transaction")

local call = redis.call
local unique = {}

local SWEEP_BATCH = 100

local function field_of(task, key) return task .. "\t" .. key end

---@param job Job
local function field_of_job(job) return field_of(job.history.key_task or job.task, job.extras.key) end

---@return string? holder_id
---@return string|false? follow_up_id
---@return integer? kept_until The end of its key_ttl, if the holder is complete.
local function read(tx, field)
  local entry = call("HGET", tx.keys.unique, field)
  if not entry then return nil end
  local holder_id, follow_up_id, kept_until = cmsgpack.unpack(entry)
  if kept_until and kept_until <= tx.now then return nil end
  return holder_id, follow_up_id, kept_until
end

--- As `read`, for the key that a stored job holds or waits for.
---@param tx Transaction
---@param job Job
function unique.of(tx, job) return read(tx, field_of_job(job)) end

--- The name of the task under which the key is held, if it is, and then as `read`.
---@param tx Transaction
---@param task string
---@param key string
---@param aliases? string[] Beside those that workers have declared.
function unique.find(tx, task, key, aliases)
  for _, names in ipairs({ tasks.names(tx, task), aliases }) do
    for _, name in ipairs(names) do
      local holder_id, follow_up_id, kept_until = read(tx, field_of(name, key))
      if holder_id then return name, holder_id, follow_up_id, kept_until end
    end
  end
end

--- The id of the unfinished job that holds the key.
---@param tx Transaction
---@return string?
function unique.find_unfinished(tx, task, key, aliases)
  local _, holder_id, _, kept_until = unique.find(tx, task, key, aliases)
  return not kept_until and holder_id or nil
end

---@param tx Transaction
---@param job Job Any job with that key.
---@param holder_id string
function unique.set(tx, job, holder_id, follow_up_id, kept_until)
  local entry = cmsgpack.pack(holder_id, follow_up_id or false, kept_until)
  call("HSET", tx.keys.unique, field_of_job(job), entry)
end

--- The old job keeps its id and what it waits for, and takes the rest from the new one.
---@param tx Transaction
---@param old Job
---@param new Job
---@param payload? string
local function replace(tx, old, new, payload)
  local history = old.history
  old.started, history.failures, history.crashes, history.progress = nil, 0, 0, nil
  history.first_due, history.give_up_after = nil, nil
  if new.task ~= old.task then history.key_task = history.key_task or old.task end
  if old.order ~= new.order then
    order.leave(tx, old)
    old.order, history.order = new.order, nil
    -- One that others wait for must stay before them.
    order.join(tx, old, not history.has_dependents and transaction.reserve_numbers(tx, 1) or nil)
  end
  location.move(tx, old, "queued", { due = new.history.due, record = new.record, limit = false })
  if payload then
    call("HSET", tx.keys.payloads, old.id, payload)
  else
    call("HDEL", tx.keys.payloads, old.id)
  end
end

--- A job that has taken steps would go on from them with other arguments.
---@param job Job
local function has_begun(job)
  return job.location == "running" or job.history.has_steps and job.started
end

--- Gives the key to a new job, or finds the job that stands for it.
---@param tx Transaction
---@param job Job
---@param terms Terms
---@param payload? string Its arguments, if they are kept apart.
---@return string? other_id Nil if the new job is to be stored.
function unique.resolve(tx, job, terms, payload)
  local key = job.extras.key --[[@as string]]
  local name, holder_id, follow_up_id, kept_until = unique.find(tx, job.task, key, terms.aliases)
  if kept_until and not terms.replace then return holder_id end
  local holder = holder_id and not kept_until and records.load(tx, holder_id)
  if not holder then
    if name then call("HDEL", tx.keys.unique, field_of(name, key)) end
    return unique.set(tx, job, job.id)
  end

  -- With no worker about, a job may be past its `expires`, and must not stand for a new one.
  local follow_up = follow_up_id and records.load(tx, follow_up_id)
  if
    finish.expire_if_overdue(tx, holder) or follow_up and finish.expire_if_overdue(tx, follow_up)
  then
    return unique.resolve(tx, job, terms, payload)
  end

  local is_from_holder, is_cancelled = terms.caller == holder.id, holder.history.cancelled
  if is_from_holder and is_cancelled then return holder.id end
  if not (terms.replace or is_from_holder or is_cancelled) then return holder.id end

  local unstarted = follow_up or not has_begun(holder) and holder
  if unstarted then
    if terms.replace then replace(tx, unstarted, job, payload) end
    return unstarted.id
  end
  job.history.key_task = name ~= job.task and name or nil
  unique.set(tx, job, holder.id, job.id)
  location.add_blocker(job, "key")
end

--- For a job that has ended.
---@param tx Transaction
---@param job Job
function unique.free(tx, job)
  local holder_id, follow_up_id = unique.of(tx, job)
  local field, key_ttl = field_of_job(job), job.extras.key_ttl
  local follow_up = job.id == holder_id and follow_up_id and records.load(tx, follow_up_id)
  if holder_id and job.id == follow_up_id then
    unique.set(tx, job, holder_id)
  elseif job.id ~= holder_id then
    return
  elseif follow_up then
    location.remove_blocker(tx, follow_up, "key")
    unique.set(tx, job, follow_up.id)
  elseif job.location == "complete" and key_ttl then
    unique.set(tx, job, job.id, false, tx.now + key_ttl)
    call("ZADD", tx.keys.unique_expiries, tx.now + key_ttl, field)
  else
    call("HDEL", tx.keys.unique, field)
  end
end

--- Drops keys whose key_ttl is over.
---@param tx Transaction
---@return boolean has_more
function unique.sweep(tx)
  local fields = collections.pop_scored_up_to(tx.keys.unique_expiries, tx.now, SWEEP_BATCH)
  for _, field in ipairs(fields) do
    if not read(tx, field) then call("HDEL", tx.keys.unique, field) end
  end
  return #fields == SWEEP_BATCH
end

return unique
