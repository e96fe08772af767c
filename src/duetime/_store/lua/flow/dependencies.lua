--- Jobs that wait for other jobs. Each unfinished parent is a blocker of its child, and is marked
--- so that its end looks for children. A long list of parents comes in several requests.
local agenda = require("runtime.agenda")
local collections = require("runtime.collections")
local finish = require("jobs.finish")
local location = require("jobs.location")
local logs = require("jobs.logs")
local pins = require("jobs.pins")
local problems = require("jobs.problems")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local dependencies = {}

local ID_LENGTH, TELL_BATCH = #records.id(0), 50
local PARENTS_REMEMBERED = 20 -- for a retry; its state is rewritten as each parent ends
local SENDING_TIMEOUT = 60 * 1000 -- then the client that was sending the parents has died

local function cancel_for_parent(tx, child, parent_id, status)
  local message = "job " .. parent_id .. ", which it waited for, ended as " .. status
  problems.add(tx, child, { "DependencyFailed", message, "" })
  finish.job(tx, child, "cancelled")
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
  local awaited, history = {}, child.history
  history.parents = #parent_ids <= PARENTS_REMEMBERED and not history.parents and awaited or "many"
  pins.add(tx, child, parent_ids)
  local failed_id, failed_as
  for _, id in ipairs(parent_ids) do
    local parent = records.load(tx, id)
    if parent and parent.location == "complete" then
      call("ZREM", tx.keys.dependencies, id .. child.id) -- one from before a retry, not yet told
    elseif parent and not parent.finished then
      awaited[#awaited + 1] = id
      call("ZADD", tx.keys.dependencies, "0", id .. child.id)
      location.add_blocker(child, "job")
      if not parent.history.has_dependents then
        parent.history.has_dependents = true
        records.save_state(tx, parent)
      end
    else
      awaited[#awaited + 1] = id
      failed_id, failed_as = id, parent and parent.location or "trimmed"
    end
  end
  if failed_id then
    cancel_for_parent(tx, child, failed_id, failed_as)
    return false
  end
  if has_more then
    location.add_blocker(child, "job")
    agenda.schedule(tx, agenda.item("unfinished_enqueue", child.id), tx.now + SENDING_TIMEOUT)
  end
  if history.waits_for ~= "job" then history.parents = nil end
  return true
end

---@return Job?
local function load_waiting(tx, id)
  local child = records.load(tx, id)
  return child and child.location == "blocked" and child.history.waits_for == "job" and child or nil
end

--- For a child that `add` was told has more parents.
---@param tx Transaction
function dependencies.add_more(tx, child_id, parent_ids, has_more)
  agenda.schedule(tx, agenda.item("unfinished_enqueue", child_id), nil)
  local child = load_waiting(tx, child_id)
  if child and dependencies.add(tx, child, parent_ids, has_more) then
    location.remove_blocker(tx, child)
  end
end

--- The child's enqueue did not succeed, so it goes without a trace.
---@type Handler
function dependencies.abandon(tx, child_id)
  local child = load_waiting(tx, child_id)
  if not child then return nil end
  finish.job(tx, child, "cancelled")
  logs.remove(tx, child)
  records.erase(tx, { child_id })
end

--- The item holds how the parent ended, since the parent may be trimmed before it is done.
---@param parent Job
local function item_of(parent) return agenda.item("children", parent.id .. parent.location) end

--- A job that ended while it waited for others must wait for them again.
---@param tx Transaction
---@param job Job
---@return "telling"|"many_parents"|"parent"|nil
function dependencies.why_no_retry(tx, job)
  if agenda.due_at(tx, item_of(job)) or agenda.due_at(tx, pins.item_of(job)) then
    return "telling"
  end
  local parents = job.history.parents
  if type(parents) == "string" then return "many_parents" end
  for _, id in ipairs(parents or {}) do
    local parent = records.load(tx, id)
    if not parent or (parent.finished and parent.location ~= "complete") then return "parent" end
  end
end

---@param tx Transaction
---@param parent Job
function dependencies.parent_ended(tx, parent) agenda.soon(tx, item_of(parent)) end

local function forget_parent(child, id)
  local parents = child.history.parents
  for at = type(parents) == "table" and #parents or 0, 1, -1 do
    if parents[at] == id then table.remove(parents, at) end
  end
end

--- Tells some of a parent's children that it has ended.
---@type Handler
function dependencies.tell_children(tx, name)
  local id, status = string.sub(name, 1, ID_LENGTH), string.sub(name, ID_LENGTH + 1)
  local members = collections.with_prefix(tx.keys.dependencies, id, nil, TELL_BATCH)
  for _, member in ipairs(members) do
    local child = load_waiting(tx, string.sub(member, ID_LENGTH + 1))
    if child and status == "complete" then
      forget_parent(child, id)
      location.remove_blocker(tx, child)
    elseif child then
      cancel_for_parent(tx, child, id, status)
    end
    call("ZREM", tx.keys.dependencies, member)
  end
  transaction.spend(tx, #members)
  return #members == TELL_BATCH and tx.now or nil
end

return dependencies
