--- Stores some backfills of a new group, and with the last of them starts it. Until then users do
--- not see the group, and a refusal or a client that has died leaves nothing of it.
--- The first blob is the ranges of these backfills. The others are those of their rules that the
--- client declares and the server lacks.
local agenda = require("runtime.agenda")
local barrier = require("rules.barrier")
local cursors = require("rules.cursors")
local definitions = require("rules.definitions")
local groups = require("rules.groups")
local passes = require("rules.passes")
local rules = require("rules.rules")
local transaction = require("runtime.transaction")

local call = redis.call

local SENDING_TIMEOUT = 60 * 1000

---@class StartRequest
---@field group_id string
---@field head? GroupHead In the first request.
---@field backfills Plan[]
---@field is_last boolean

---@param backfills Plan[]
---@return Answer? refusal
local function check(tx, backfills, ranges, new_rules)
  local at = 1
  for _, backfill in ipairs(backfills) do
    local rule_id, size = backfill.rule, backfill.ranges * groups.RANGE_BYTES
    if not (new_rules[rule_id] or rules.get(tx, rule_id)) then
      return { refusal = "deleted", rule_id = rule_id }
    end
    local other_id = groups.find_conflict(tx, rule_id, string.sub(ranges, at, at + size - 1))
    if other_id then return { refusal = "conflict", rule_id = rule_id, group_id = other_id } end
    at = at + size
  end
end

---@param group Group
---@param plan Plan
local function add_backfill(tx, group, plan)
  local backfill = groups.add_backfill(group, plan)
  call("SADD", group.key .. ":rules", backfill.rule)
  passes.register(tx, group, backfill)
  cursors.enter_range(group, backfill)
  barrier.offer(tx, group, backfill)
  transaction.spend(tx)
end

--- It refuses with "deleted" or "conflict", or "not_found" if the group has been given up.
---@param tx Transaction
---@param request StartRequest
---@param blobs string[]
---@return Answer
return function(tx, request, blobs)
  local id, ranges, new_rules = request.group_id, table.remove(blobs, 1), {}
  local group, timeout = groups.load(tx, id), agenda.item("unfinished_start", id)
  if not (request.head or group and group.head.status == "starting") then
    return { refusal = "not_found" }
  end
  for _, packed in ipairs(blobs) do
    local rule = rules.parse(packed)
    new_rules[rule.id] = rule
  end
  local refusal = check(tx, request.backfills, ranges, new_rules)
  if refusal and group then
    agenda.soon(tx, timeout)
    refusal.unfinished = agenda.work_on(tx, agenda.item("pass", id))
  end
  if refusal then return refusal end

  for _, rule in pairs(new_rules) do
    definitions.define_dormant(tx, rule)
  end
  group = group or groups.add(tx, id, request.head)
  call("APPEND", group.key .. ":ranges", ranges)
  for _, plan in ipairs(request.backfills) do
    add_backfill(tx, group, plan)
  end
  group.head.status, group.head.created_at = "starting", tx.now
  agenda.schedule(tx, timeout, not request.is_last and tx.now + SENDING_TIMEOUT or nil)
  if request.is_last then
    call("ZADD", tx.keys.groups, tx.real_us, id)
    groups.set_status(tx, group, "running")
    agenda.soon(tx, group.item)
  end
  return {}
end
