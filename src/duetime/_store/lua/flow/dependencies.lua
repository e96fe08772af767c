--- Jobs that wait for other jobs. Each unfinished parent is a blocker of its child, and is marked
--- so that its end looks for children. A long list of parents comes in several requests.
--- A child that is retried waits again, in a new round. Links of an earlier round do not count.
local agenda = require("runtime.agenda")
local collections = require("runtime.collections")
local finish = require("jobs.finish")
local location = require("jobs.location")
local logs = require("jobs.logs")
local order = require("flow.order")
local pins = require("jobs.pins")
local problems = require("jobs.problems")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local dependencies = {}

local ID_LENGTH, BATCH = #records.id(0), 50
local SENDING_TIMEOUT = 60 * 1000 -- then the client that was sending the parents has died

local function cancel_for_parent(tx, child, parent_id, status)
  local message = "job " .. parent_id .. ", which it waited for, ended as " .. status
  problems.add(tx, child, { "DependencyFailed", message, "" })
  child.history.failed_parent = parent_id
  finish.job(tx, child, "cancelled")
end

---@param child Job
local function link_name(child) return child.id .. (child.history.round or "") end

--- Returns the parent too, unless it has been deleted. Nil if it has not ended.
---@return string?
---@return Job?
local function ending_of(tx, id)
  local parent = records.load(tx, id)
  if parent then return parent.finished and parent.location, parent end
  return pins.was_unsuccessful(tx, id) and "deleted" or "complete"
end

--- Adds blockers to the child, for the caller to store.
---@param child Job
---@param parent_ids string[]
---@return boolean is_alive False if it has been cancelled instead.
local function link(tx, child, parent_ids)
  for _, id in ipairs(parent_ids) do
    local ending, parent = ending_of(tx, id)
    if parent and not ending then
      call("ZADD", tx.keys.dependencies, "0", id .. link_name(child))
      location.add_blocker(child, "job")
      if not parent.history.has_dependents then
        parent.history.has_dependents = true
        records.save_state(tx, parent)
      end
    elseif ending ~= "complete" and not child.extras.after_any then
      cancel_for_parent(tx, child, id, ending)
      return false
    end
  end
  return true
end

--- Returns the first of these ids that is no job, if any.
---@param tx Transaction
---@param parent_ids string[]
---@return string?
function dependencies.find_missing(tx, parent_ids)
  for _, id in ipairs(parent_ids) do
    if call("HEXISTS", tx.keys.jobs, id) == 0 then return id end
  end
end

--- Adds blockers to the child, for the caller to store.
---@param tx Transaction
---@param child Job
---@param parent_ids string[]
---@param has_more? boolean More parents follow, through `add_more`.
---@return boolean is_alive False if it has been cancelled instead.
function dependencies.add(tx, child, parent_ids, has_more)
  child.history.has_parents = true
  pins.add(tx, child, parent_ids)
  if not link(tx, child, parent_ids) then return false end
  if has_more then
    location.add_blocker(child, "job")
    agenda.schedule(tx, agenda.item("unfinished_enqueue", child.id), tx.now + SENDING_TIMEOUT)
  end
  return true
end

---@param child Job
local function is_waiting(child)
  return child.location == "blocked" and child.history.waits_for == "job"
end

--- For a child that `add` was told has more parents. One that has been cancelled needs them too.
---@param tx Transaction
function dependencies.add_more(tx, child_id, parent_ids, has_more)
  agenda.schedule(tx, agenda.item("unfinished_enqueue", child_id), nil)
  local child = records.load(tx, child_id)
  if child and not is_waiting(child) then
    pins.add(tx, child, parent_ids)
  elseif child and dependencies.add(tx, child, parent_ids, has_more) then
    location.remove_blocker(tx, child, "job")
  end
end

--- The child's enqueue did not succeed, so it goes without a trace.
---@type Handler
function dependencies.abandon(tx, child_id)
  local child = records.load(tx, child_id)
  if not child then return nil end
  if not child.finished then finish.job(tx, child, "cancelled") end
  logs.remove(tx, child)
  pins.let_go(tx, child)
  records.erase(tx, { child_id })
end

--- The item holds how the parent ended, since the parent may be trimmed before it is done.
---@param parent Job
local function item_of(parent) return agenda.item("children", parent.id .. parent.location) end

--- Whether a job has ended before all its parents had.
---@param job Job
function dependencies.were_awaited(job)
  return job.history.failed_parent or job.history.waits_for == "job"
end

--- Of a long list of parents it looks at the first. Another that has failed cancels the job again.
---@param tx Transaction
---@param job Job
---@return "telling"|"unknown_parents"|"parent"|nil
function dependencies.why_no_retry(tx, job)
  if agenda.due_at(tx, item_of(job)) or agenda.due_at(tx, pins.item_of(job)) then
    return "telling"
  end
  if not dependencies.were_awaited(job) or job.extras.after_any then return nil end
  if job.history.has_unknown_parents then return "unknown_parents" end
  for _, id in ipairs({ job.history.failed_parent or job.id, unpack(pins.some(tx, job.id, 0, 20)) }) do
    if id ~= job.id and (ending_of(tx, id) or "complete") ~= "complete" then return "parent" end
  end
end

--- For a job that is retried. The caller queues it.
---@param tx Transaction
---@param child Job
function dependencies.wait_again(tx, child)
  child.history.round = (child.history.round or 0) + 1
  location.add_blocker(child, "job")
  agenda.start_steps(tx, agenda.item("parents", child.id), { done = 0 })
end

--- The handler of such a job.
---@type Handler
function dependencies.link_some(tx, child_id)
  return agenda.step(tx, agenda.item("parents", child_id), function(cursor)
    local child, ids = records.load(tx, child_id), pins.some(tx, child_id, cursor.done, BATCH)
    cursor.done = cursor.done + #ids
    transaction.spend(tx, #ids)
    if not (child and is_waiting(child) and link(tx, child, ids)) then return nil end
    if #ids < BATCH then
      order.go_last(tx, child) -- a parent in its sequence may have been retried since
      return location.remove_blocker(tx, child, "job")
    end
    records.save_state(tx, child)
    return tx.now
  end)
end

---@param tx Transaction
---@param parent Job
function dependencies.parent_ended(tx, parent) agenda.soon(tx, item_of(parent)) end

--- Tells some of a parent's children that it has ended.
---@type Handler
function dependencies.tell_children(tx, name)
  local id, status = string.sub(name, 1, ID_LENGTH), string.sub(name, ID_LENGTH + 1)
  local members = collections.with_prefix(tx.keys.dependencies, id, nil, BATCH)
  for _, member in ipairs(members) do
    local child = records.load(tx, string.sub(member, ID_LENGTH + 1, 2 * ID_LENGTH))
    if child and is_waiting(child) and member == id .. link_name(child) then
      if status == "complete" or child.extras.after_any then
        location.remove_blocker(tx, child, "job")
      else
        cancel_for_parent(tx, child, id, status)
      end
    end
    call("ZREM", tx.keys.dependencies, member)
  end
  transaction.spend(tx, #members)
  return #members == BATCH and tx.now or nil
end

return dependencies
