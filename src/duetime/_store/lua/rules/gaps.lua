--- The spans of a rule that live runs should have covered, and no successful run has. They never
--- overlap.
local collections = require("runtime.collections")

local call = redis.call
local gaps = {}

local GAPS_KEPT = 1000

---@alias GapReason "missed"|"failed"|"paused"

---@class Gap
---@field from integer
---@field to integer
---@field reason GapReason

---@return Gap
local function parse(member)
  local from, to, reason = cmsgpack.unpack(member)
  return { from = from, to = to, reason = reason }
end

local function put(key, from, to, reason) call("ZADD", key, to, cmsgpack.pack(from, to, reason)) end

---@param gap Gap
local function remove(key, gap) call("ZREMRANGEBYSCORE", key, gap.to, gap.to) end

--- The first gap that ends after `at`.
---@return Gap?
local function first_after(key, at)
  local member = unpack(call("ZRANGEBYSCORE", key, at + 1, "+inf", "LIMIT", "0", "1"))
  return member and parse(member)
end

--- Returns whether it cut anything.
local function cut(key, from, to)
  local gap, has_cut = first_after(key, from), false
  while gap and gap.from < to do
    remove(key, gap)
    if gap.from < from then put(key, gap.from, from, gap.reason) end
    if gap.to > to then put(key, to, gap.to, gap.reason) end
    gap, has_cut = first_after(key, from), true
  end
  return has_cut
end

local function tidy(tx, rule_id, key)
  local count = call("ZCARD", key)
  if count > GAPS_KEPT then
    local oldest, second = unpack(collections.pop_scored_up_to(key, "+inf", 2))
    local a, b = parse(oldest), parse(second)
    put(key, a.from, b.to, a.reason == "paused" and b.reason or a.reason)
  end
  if count > 0 then
    call("SADD", tx.keys.gapped_rules, rule_id)
  else
    call("SREM", tx.keys.gapped_rules, rule_id)
  end
end

---@param tx Transaction
function gaps.cover(tx, rule_id, from, to)
  local key = tx.keys.gaps .. rule_id
  if cut(key, from, to) then tidy(tx, rule_id, key) end
end

---@param tx Transaction
---@param reason GapReason
function gaps.add(tx, rule_id, from, to, reason)
  local key = tx.keys.gaps .. rule_id
  cut(key, from, to)
  for _, at in ipairs({ from - 1, to }) do
    local neighbour = first_after(key, at)
    local is_alike = neighbour and neighbour.reason == reason
    if neighbour and is_alike and (neighbour.to == from or neighbour.from == to) then
      remove(key, neighbour)
      from, to = math.min(from, neighbour.from), math.max(to, neighbour.to)
    end
  end
  put(key, from, to, reason)
  tidy(tx, rule_id, key)
end

--- The reason of a gap within this span, if there is one.
---@param tx Transaction
---@return GapReason?
function gaps.reason_within(tx, rule_id, from, to)
  local gap = first_after(tx.keys.gaps .. rule_id, from)
  return gap and gap.from < to and gap.reason or nil
end

---@param tx Transaction
---@return integer
function gaps.count(tx, rule_id) return call("ZCARD", tx.keys.gaps .. rule_id) end

---@param tx Transaction
---@return Gap[]
function gaps.all(tx, rule_id)
  local found = call("ZRANGE", tx.keys.gaps .. rule_id, "0", "-1")
  for i, member in ipairs(found) do
    found[i] = parse(member)
  end
  return found
end

---@param tx Transaction
function gaps.erase(tx, rule_id)
  call("SREM", tx.keys.gapped_rules, rule_id)
  call("UNLINK", tx.keys.gaps .. rule_id)
end

return gaps
