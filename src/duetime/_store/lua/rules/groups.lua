--- Stored backfill groups. A backfill is a cursor over its ranges, which stand in one string for
--- the whole group. Its position is its number in the request, as text of one width so that it
--- sorts.
local agenda = require("runtime.agenda")
local batches = require("runtime.batches")
local collections = require("runtime.collections")
local packing = require("runtime.packing")
local transaction = require("runtime.transaction")

local call = redis.call
local groups = { RANGE_BYTES = 16 }

local BYTES_PER_STEP, RANGES_PER_STEP = 1000, 25

--- Users see none of the first two.
---@alias GroupStatus "starting"|"discarded"|"running"|"paused"|"complete"|"failed"|"cancelled"

---@class Pass A change to every backfill that is under way: see rules.passes.
---@field name "reopen"|"redo"|"resume"|"close"
---@field number integer Of the backfill that it has come to.
---@field after_job? string The last of that backfill's runs that it has dealt with.

---@class GroupHead
---@field mode "independent"|"synchronized"|"serial"
---@field on_error "continue"|"pause"
---@field concurrency integer
---@field reverse boolean
---@field ignores_upstream? boolean Its runs need only what the group itself has to run.
---@field size integer Its backfills.
---@field status GroupStatus
---@field reason? string
---@field open_runs integer
---@field front? integer The window end of the last run that was made.
---@field failures integer
---@field accepted integer The failures before the last resume.
---@field created_at integer
---@field ended_at? integer
---@field pass? Pass
---@field refusal? table Why the last retry could not reopen it.
---@field waits_for? {rule_id: string, group_id: string} If it can do nothing until then.
---@field moved_on? table<string, true> Positions whose followers are to be offered again.

---@class Plan: Timing The part of a backfill that never changes. It is stored after the rest.
---@field rule string
---@field is_quiet? boolean
---@field first_range integer
---@field ranges integer
---@field total integer
---@field packed_plan string

---@class Backfill: Plan
---@field position string
---@field entered integer How many of its ranges the cursor has entered.
---@field cursor integer
---@field stop integer Where the cursor's range ends.
---@field redo integer
---@field complete integer
---@field failed integer
---@field cancelled integer
---@field open_runs OpenRun[] Oldest job first.
---@field streak_from? integer What it has covered last, and has not put among the origins yet.
---@field streak_to? integer
---@field has_followers? boolean
---@field reach? integer While its next window waits: see rules.waiting.
---@field waits_for? {rule_id: string, group_id: string} If that is for another group.

---@class Group
---@field id string
---@field key string
---@field item string On the agenda, to make its next runs.
---@field head GroupHead
---@field backfills table<string, Backfill> Those that have been read, by position.

local function save(tx, loaded)
  for _, group in pairs(loaded) do
    for position, backfill in pairs(group.backfills) do
      batches.write(
        tx,
        "HSET",
        group.key,
        position,
        cmsgpack.pack(backfill) .. backfill.packed_plan
      )
    end
    batches.write(tx, "HSET", group.key, "group", cmsgpack.pack(group.head))
    batches.flush(tx, group.key)
  end
end

---@param tx Transaction
---@param id string
---@param head GroupHead
---@return Group
function groups.add(tx, id, head)
  local item = agenda.item("group", id)
  local group = { id = id, key = tx.keys.group .. id, item = item, head = head, backfills = {} }
  transaction.cache(tx, "groups", save)[id] = group
  return group
end

---@param tx Transaction
---@param id string
---@return Group?
function groups.load(tx, id)
  local group = transaction.cache(tx, "groups", save)[id]
  if group then return group end
  local packed = call("HGET", tx.keys.group .. id, "group")
  return packed and groups.add(tx, id, cmsgpack.unpack(packed)) or nil
end

---@param number integer
function groups.position(number) return string.format("%05d", number) end

--- The metatable that gives a backfill the fields of its plan.
local inheriting = packing.remembering(function(packed)
  local plan = cmsgpack.unpack(packed)
  plan.packed_plan = packed
  return { __index = plan }
end)

--- Adds a backfill that has not begun, at the group's next position.
---@param group Group
---@param plan Plan
---@return Backfill
function groups.add_backfill(group, plan)
  group.head.size = group.head.size + 1
  local backfill = {
    position = groups.position(group.head.size),
    entered = 0,
    cursor = 0,
    stop = 0,
    redo = 0,
    complete = 0,
    failed = 0,
    cancelled = 0,
    open_runs = {},
  }
  group.backfills[backfill.position] = setmetatable(backfill, inheriting(cmsgpack.pack(plan)))
  return backfill
end

---@param tx Transaction
---@param group Group
---@param position string
---@return Backfill
function groups.backfill(tx, group, position)
  if not group.backfills[position] then
    local packed = call("HGET", group.key, position)
    local plan_at, backfill = cmsgpack.unpack_one(packed)
    group.backfills[position] = setmetatable(backfill, inheriting(string.sub(packed, plan_at + 1)))
    transaction.spend(tx, #packed / BYTES_PER_STEP)
  end
  return group.backfills[position]
end

--- Some of a backfill's ranges, as stored.
---@param group Group
---@param backfill Backfill
---@param first? integer It counts from 0. By default, all are returned.
---@param count? integer
---@return string
function groups.ranges(group, backfill, first, count)
  if backfill.ranges == 0 then return "" end
  local from = (backfill.first_range + (first or 0)) * groups.RANGE_BYTES
  local to = from + (count or backfill.ranges) * groups.RANGE_BYTES
  return call("GETRANGE", group.key .. ":ranges", from, to - 1)
end

---@param ranges string
---@param index integer
---@return integer from
---@return integer to
function groups.range_at(ranges, index)
  local from, to = struct.unpack(">i8i8", ranges, index * groups.RANGE_BYTES + 1)
  return from, to
end

local function do_overlap(tx, ours, theirs)
  local our_count, their_count = #ours / groups.RANGE_BYTES, #theirs / groups.RANGE_BYTES
  transaction.spend(tx, (our_count + their_count) / RANGES_PER_STEP)
  local i, j = 0, 0
  while i < our_count and j < their_count do
    local our_from, our_to = groups.range_at(ours, i)
    local their_from, their_to = groups.range_at(theirs, j)
    if our_from < their_to and their_from < our_to then return true end
    if our_to <= their_to then
      i = i + 1
    else
      j = j + 1
    end
  end
  return false
end

---@param group Group
function groups.is_open(group)
  return group.head.status == "running" or group.head.status == "paused"
end

---@param group Group
function groups.is_ordered(group) return group.head.mode ~= "independent" end

---@param group Group
function groups.is_visible(group)
  return group.head.status ~= "starting" and group.head.status ~= "discarded"
end

--- The groups that have not ended and include the rule, or are about to run again.
---@param tx Transaction
---@param rule_id string
---@return table<Group, Backfill>
function groups.of_rule(tx, rule_id)
  local found = {}
  for id, position in collections.pairs(call("HGETALL", tx.keys.backfilling .. rule_id)) do
    local group = assert(groups.load(tx, id))
    local is_closing = group.head.pass and group.head.pass.name == "close"
    if not is_closing then found[group] = groups.backfill(tx, group, position) end
  end
  return found
end

--- Returns the id of such a group that has some of these windows of the rule, if there is one.
---@param tx Transaction
---@param rule_id string
---@param ranges string
---@return string?
function groups.find_conflict(tx, rule_id, ranges)
  for other, backfill in pairs(groups.of_rule(tx, rule_id)) do
    if do_overlap(tx, ranges, groups.ranges(other, backfill)) then return other.id end
  end
end

---@param tx Transaction
---@param group Group
---@param name "reopen"|"redo"|"resume"|"close"
function groups.begin_pass(tx, group, name)
  group.head.pass = { name = name, number = 1 }
  agenda.soon(tx, agenda.item("pass", group.id))
end

---@param tx Transaction
---@param group Group
---@param status GroupStatus
---@param reason? string
function groups.set_status(tx, group, status, reason)
  local head, keys = group.head, tx.keys
  call("SREM", keys.groups_with_status .. head.status, group.id)
  call("SREM", keys.stalled_groups, group.id)
  head.status, head.reason, head.waits_for = status, reason, nil
  if groups.is_open(group) then
    head.ended_at = nil
    call("SADD", keys.groups_with_status .. status, group.id)
    call("ZREM", keys.ended_groups, group.id)
  else
    head.ended_at, head.moved_on = tx.now, nil
    call("ZADD", keys.ended_groups, tx.now, group.id)
    call("UNLINK", group.key .. ":next", group.key .. ":followers")
    groups.begin_pass(tx, group, "close")
  end
end

--- For a group that has ended.
---@param tx Transaction
---@param id string
function groups.drop(tx, id)
  local key = tx.keys.group .. id
  transaction.cache(tx, "groups", save)[id] = nil
  call("UNLINK", key, key .. ":ranges", key .. ":failed", key .. ":redo", key .. ":rules")
  call("ZREM", tx.keys.ended_groups, id)
  call("ZREM", tx.keys.groups, id)
end

return groups
