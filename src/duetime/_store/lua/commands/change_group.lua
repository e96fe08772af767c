--- Pauses, resumes, cancels or retries a backfill group.
local agenda = require("runtime.agenda")
local groups = require("rules.groups")
local passes = require("rules.passes")

--- Each returns whether the group's status allows it.
---@type table<string, fun(tx: Transaction, group: Group): boolean>
local changes = {}

function changes.pause(tx, group)
  if group.head.status == "running" then
    groups.set_status(tx, group, "paused", "paused by hand")
  end
  return groups.is_open(group)
end

function changes.resume(tx, group)
  if not groups.is_open(group) then return false end
  group.head.accepted = group.head.failures
  groups.set_status(tx, group, "running")
  groups.begin_pass(tx, group, "resume")
  return true
end

function changes.cancel(tx, group)
  if groups.is_open(group) then groups.set_status(tx, group, "cancelled") end
  return true
end

function changes.retry(tx, group)
  if group.head.status == "failed" then groups.begin_pass(tx, group, "reopen") end
  if groups.is_open(group) then passes.begin_redo(tx, group) end
  return group.head.status ~= "cancelled"
end

--- It refuses with "not_found", or with "status" and the `status` that rules the change out. A
--- retry may be refused in the course of its pass, and then the group's head has the refusal.
---@param tx Transaction
---@param request {group_id: string, change: "pause"|"resume"|"cancel"|"retry"}
---@return Answer
return function(tx, request)
  local group = groups.load(tx, request.group_id)
  if not (group and groups.is_visible(group)) then return { refusal = "not_found" } end
  local head, item = group.head, agenda.item("pass", group.id)
  if head.pass then
    local unfinished = agenda.work_on(tx, item)
    if unfinished then return { unfinished = unfinished, must_repeat = true } end
    assert(not head.pass, "the last change of this group could not be finished")
  end
  head.refusal = nil
  if not changes[request.change](tx, group) then
    return { refusal = "status", status = head.status }
  end
  return { unfinished = head.pass and agenda.work_on(tx, item) }
end
