--- Stored rules: a definition, which changes when a user says so, and a state.
local agenda = require("runtime.agenda")
local packing = require("runtime.packing")
local transaction = require("runtime.transaction")

local call = redis.call
local rules = {}

local BYTES_PER_STEP = 1000

---@class Rule: Timing, Route
---@field id string
---@field expires? integer
---@field delay integer
---@field jitter integer
---@field after string[]
---@field live boolean
---@field overlap boolean
---@field catch_up "latest"|"all"
---@field packed string The whole definition: an array of these fields and the params.
---@field params string Packed.
---@field state? RuleState Use `rules.state`.
---@field stored_state? string

---@class OpenRun A run that is a job now.
---@field job_id string
---@field window_end integer

---@class RuleState
---@field cursor integer The live windows that end by then have run, are running or are gaps.
---@field accounted_until? integer The end of the last of those.
---@field next_end? integer The end of the next.
---@field live_runs OpenRun[]
---@field has_manual_runs? boolean
---@field covered? {from: integer, to: integer}[] What other runs have done ahead of the live ones.
---@field recent {job_id: string, window_end: integer, status: Ended}[] Newest first.
---@field created_at integer
---@field has_followers? boolean Rules wait for it.
---@field paused? string Why it is.
---@field paused_at? integer
---@field is_undeclared? boolean It is paused because no worker declares it.
---@field owner? string The worker whose declaration holds.
---@field unowned_at? integer When that worker left.
---@field ignored_since? integer When workers that do not declare it began to serve its queue.
---@field is_dormant? boolean A client stored it from its own code, and no worker has declared it.

local function save(tx, loaded)
  for id, rule in pairs(loaded) do
    local packed = rule and rule.state and cmsgpack.pack(rule.state)
    if packed and packed ~= rule.stored_state then call("HSET", tx.keys.rule_states, id, packed) end
  end
end

local function loaded_by(tx) return transaction.cache(tx, "rules", save) end

---@param id string
function rules.item(id) return agenda.item("rule", id) end

---@param packed string
---@return Rule
function rules.parse(packed)
  local params_at, rule = cmsgpack.unpack_one(packed, #packing.array_head(2))
  rule.packed, rule.params = packed, string.sub(packed, params_at + 1)
  return rule
end

---@param tx Transaction
---@param id string
---@return Rule?
function rules.get(tx, id)
  local loaded = loaded_by(tx)
  if loaded[id] == nil then
    local packed = call("HGET", tx.keys.rules, id)
    loaded[id] = packed and rules.parse(packed)
    transaction.spend(tx, packed and #packed / BYTES_PER_STEP or 0)
  end
  return loaded[id] or nil
end

---@param tx Transaction
---@param rule Rule
---@return RuleState
function rules.state(tx, rule)
  if not rule.state then
    rule.stored_state = call("HGET", tx.keys.rule_states, rule.id)
    rule.state = cmsgpack.unpack(rule.stored_state)
    transaction.spend(tx, #rule.stored_state / BYTES_PER_STEP)
  end
  return rule.state
end

---@param tx Transaction
---@param rule Rule?
function rules.is_live(tx, rule)
  return rule ~= nil and rule.live and not rules.state(tx, rule).is_dormant
end

--- Stores a definition. The rule keeps the state that it has, or gets a new one.
---@param tx Transaction
---@param new Rule
function rules.store(tx, new)
  local old = rules.get(tx, new.id)
  if old then
    new.state, new.stored_state = rules.state(tx, old), old.stored_state
  else
    transaction.stamp_format(tx)
    new.state = { cursor = tx.now, created_at = tx.now, live_runs = {}, recent = {} }
    call("ZADD", tx.keys.rule_index, "0", new.id)
  end
  loaded_by(tx)[new.id] = new
  call("HSET", tx.keys.rules, new.id, new.packed)
end

---@param tx Transaction
---@param id string
function rules.erase(tx, id)
  loaded_by(tx)[id] = false
  call("HDEL", tx.keys.rules, id)
  call("HDEL", tx.keys.rule_states, id)
  call("ZREM", tx.keys.rule_index, id)
end

--- Has the rule `follower_id` come up when `upstream` next moves on.
---@param tx Transaction
---@param upstream Rule
function rules.follow(tx, upstream, follower_id)
  rules.state(tx, upstream).has_followers = true
  agenda.wait_for(tx, rules.item(upstream.id), rules.item(follower_id))
end

--- Has the rule, and those that wait for it, look again.
---@param tx Transaction
---@param rule Rule
function rules.note_change(tx, rule)
  rules.tell_followers(tx, rule)
  agenda.soon(tx, rules.item(rule.id))
end

---@param tx Transaction
---@param rule Rule
function rules.tell_followers(tx, rule)
  local state = rules.state(tx, rule)
  if state.has_followers then agenda.announce(tx, rules.item(rule.id)) end
  state.has_followers = nil
end

return rules
