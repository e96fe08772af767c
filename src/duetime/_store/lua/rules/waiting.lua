--- Whether the next window of a backfill has its input, and how it waits if not.
---
--- One that waits within its group leaves the ":next" set, and comes back when the backfill that it
--- waits for moves on. One that waits for another group stays, and holds the barrier at its
--- `reach`: the latest window end that it waits for, directly or through others. Runs up to there
--- go ahead, so two groups that feed each other cannot deadlock.
local agenda = require("runtime.agenda")
local cursors = require("rules.cursors")
local entries = require("rules.entries")
local groups = require("rules.groups")
local inputs = require("rules.inputs")
local rules = require("rules.rules")

local call = redis.call
local waiting = {}

local LAST_OF_ALL = 2 ^ 52

---@class Supplier A backfill that has yet to run some of a need.
---@field group Group
---@field backfill Backfill
---@field need Need

--- One of the backfill's windows has been decided, so those that wait for it may go on.
---@param group Group
---@param backfill Backfill
function waiting.note_progress(group, backfill)
  if backfill.has_followers then
    group.head.moved_on = group.head.moved_on or {}
    group.head.moved_on[backfill.position], backfill.has_followers = true, nil
  end
end

---@param group Group
---@param backfill Backfill
---@param need Need
local function has_failed_within(group, backfill, need)
  return backfill.failed + backfill.cancelled > 0
    and entries.has_within(group, ":failed", backfill.position, need.from, need.to)
end

--- Returns who will supply some of the needs, or else one that the group itself has failed.
---@param tx Transaction
---@param group Group
---@param needs Need[]
---@return Supplier?
---@return Need? failed
function waiting.find_supplier(tx, group, needs)
  local failed
  for _, need in ipairs(needs) do
    for other, backfill in pairs(groups.of_rule(tx, need.rule_id)) do
      local has_failed = has_failed_within(other, backfill, need)
      -- A group that has paused may be retried, and one in a pass may be so already.
      local is_coming = has_failed and (other.head.status == "paused" or other.head.pass)
        or cursors.is_undecided(other, backfill, need.from, need.to)
      if is_coming and (other == group or not group.head.ignores_upstream) then
        return { group = other, backfill = backfill, need = need }
      end
      if has_failed and other == group then failed = need end
    end
  end
  return nil, failed
end

--- For a window that no backfill is to supply any more.
---@param tx Transaction
---@param group Group
---@param needs Need[]
---@return Need? lacking
function waiting.find_lacking(tx, group, needs)
  return not group.head.ignores_upstream and inputs.first_lacking(tx, needs) or nil
end

---@param tx Transaction
---@param group Group
---@param backfill Backfill
---@param supplier Supplier
function waiting.begin(tx, group, backfill, window_end, supplier)
  local upstream, position = supplier.backfill, backfill.position
  local reach = math.max(window_end, supplier.need.to, upstream.reach or window_end)
  if reach > (backfill.reach or -LAST_OF_ALL) then
    backfill.reach = reach
    waiting.note_progress(group, backfill)
    rules.tell_followers(tx, backfill.rule)
  end
  if supplier.group == group then
    call("ZADD", group.key .. ":followers", "0", upstream.position .. position)
    call("ZREM", group.key .. ":next", position)
    upstream.has_followers = true
  else
    backfill.waits_for = { rule_id = upstream.rule, group_id = supplier.group.id }
    local score = groups.is_ordered(group) and backfill.reach + 0.5 or LAST_OF_ALL
    call("ZADD", group.key .. ":next", score, position)
    rules.follow(tx, upstream.rule, agenda.item("supplied", group.id .. "\t" .. position))
  end
end

--- Says whether the group can do nothing until another has moved on.
---@param tx Transaction
---@param group Group
---@param waits_for? {rule_id: string, group_id: string}
function waiting.set_stalled(tx, group, waits_for)
  if not (waits_for or group.head.waits_for) then return end
  group.head.waits_for = waits_for
  if waits_for then
    call("SADD", tx.keys.stalled_groups, group.id)
  else
    call("SREM", tx.keys.stalled_groups, group.id)
  end
end

return waiting
