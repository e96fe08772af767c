--- Changes to every backfill of a group. There may be thousands, so such a change is a pass that
--- takes a step at a time. The group makes no run meanwhile.
---   reopen  checks that a failed group may run again, and registers it with its rules
---   redo    has the failed entries run again
---   resume  unblocks the runs that waited out a pause
---   close   cancels the runs that are left, and takes the group off its rules
local agenda = require("runtime.agenda")
local barrier = require("rules.barrier")
local cancelling = require("flow.cancelling")
local entries = require("rules.entries")
local groups = require("rules.groups")
local inputs = require("rules.inputs")
local location = require("jobs.location")
local records = require("jobs.records")
local rules = require("rules.rules")
local transaction = require("runtime.transaction")

local call = redis.call
local passes = {}

local REDO_BATCH = 100

--- Registers the backfill with its rule, which keeps other groups off its windows.
---@param tx Transaction
---@param group Group
---@param backfill Backfill
function passes.register(tx, group, backfill)
  call("HSET", tx.keys.backfilling .. backfill.rule, group.id, backfill.position)
end

---@param tx Transaction
---@param group Group
function passes.begin_redo(tx, group)
  call("UNLINK", group.key .. ":followers")
  group.head.moved_on, group.head.accepted = nil, group.head.failures
  groups.set_status(tx, group, "running")
  groups.begin_pass(tx, group, "redo")
end

--- Calls `change` for the backfill's open runs, from where the pass had come to.
---@param pass Pass
---@param backfill Backfill
---@param change fun(job: Job)
---@return boolean is_done
local function each_run(tx, pass, backfill, change)
  for _, run in ipairs({ unpack(backfill.open_runs) }) do
    if run.job_id > (pass.after_job or "") then
      local job = records.load(tx, run.job_id)
      if job then change(job) end
      pass.after_job = run.job_id
      if not transaction.spend(tx, 2) then return false end
    end
  end
  return true
end

--- Each returns whether it is done with the backfill.
---@type table<string, fun(tx: Transaction, group: Group, backfill: Backfill): boolean>
local steps = {}

function steps.reopen(tx, group, backfill)
  if backfill.failed + backfill.cancelled == 0 then return true end
  local other_id = groups.find_conflict(tx, backfill.rule, groups.ranges(group, backfill))
  local refusal = not rules.get(tx, backfill.rule) and "deleted" or other_id and "conflict"
  if refusal then
    group.head.refusal = { refusal = refusal, rule_id = backfill.rule, group_id = other_id }
    groups.begin_pass(tx, group, "close")
  else
    passes.register(tx, group, backfill)
  end
  return not refusal
end

function steps.redo(tx, group, backfill)
  local members = entries.members(group, ":failed", backfill.position, nil, REDO_BATCH)
  for _, member in ipairs(members) do
    local status = entries.parse(member).status
    call("ZADD", group.key .. ":redo", "0", member)
    call("ZREM", group.key .. ":failed", member)
    backfill.redo, backfill[status] = backfill.redo + 1, backfill[status] - 1
    group.head.failures = group.head.failures - 1
  end
  group.head.accepted = math.min(group.head.accepted, group.head.failures)
  transaction.spend(tx, #members / 2)
  if #members == REDO_BATCH then return false end
  backfill.has_followers = nil
  barrier.offer(tx, group, backfill)
  return true
end

function steps.resume(tx, group, backfill)
  rules.tell_followers(tx, backfill.rule)
  return each_run(tx, group.head.pass, backfill, function(job)
    if job.history.waits_for == "group" then location.remove_blocker(tx, job, "group") end
  end)
end

function steps.close(tx, group, backfill)
  call("HDEL", tx.keys.backfilling .. backfill.rule, group.id)
  barrier.end_streak(tx, group, backfill)
  -- What has left its windows to this group, or has waited for them, looks again.
  local rule = backfill.complete < backfill.total and rules.get(tx, backfill.rule)
  if rule then
    inputs.recheck(tx, rule)
    rules.tell_followers(tx, rule.id)
  end
  return each_run(tx, group.head.pass, backfill, function(job) cancelling.cancel(tx, job) end)
end

---@param group Group
local function end_pass(tx, group)
  local name = group.head.pass.name
  group.head.pass = nil
  if name == "reopen" then
    passes.begin_redo(tx, group)
  elseif name == "redo" then
    groups.begin_pass(tx, group, "resume")
  elseif name == "resume" then
    agenda.soon(tx, group.item)
  elseif group.head.status == "discarded" then
    groups.drop(tx, group.id)
  end
end

--- The handler of a group with a pass under way.
---@type Handler
function passes.go_on(tx, id)
  local group = groups.load(tx, id)
  while group and group.head.pass do
    local pass = group.head.pass --[[@as Pass]]
    local position = groups.position(pass.number)
    if pass.number > group.head.size then
      end_pass(tx, group)
    elseif steps[pass.name](tx, group, groups.backfill(tx, group, position)) then
      pass.number, pass.after_job = pass.number + 1, nil
    end
    if not transaction.spend(tx) then return tx.now end
  end
end

--- The handler of a group whose start did not succeed. It goes without a trace.
---@type Handler
function passes.discard(tx, id)
  local group = groups.load(tx, id)
  if group and group.head.status == "starting" then groups.set_status(tx, group, "discarded") end
end

return passes
