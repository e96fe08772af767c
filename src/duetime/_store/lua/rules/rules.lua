--- Stored rules: a definition, which changes when a user says so, and a state.
local agenda = require("runtime.agenda")
local packing = require("runtime.packing")
local transaction = require("runtime.transaction")

local call = redis.call
local rules = {}

local BYTES_PER_STEP = 1000

---@class Rule: Timing, Route It never changes. Its state does: see `rules.state`.
---@field id string
---@field expires? integer
---@field delay integer
---@field jitter integer
---@field after string[]
---@field upstream? table<string, Upstream> For those of `after` that have options.
---@field live boolean
---@field overlap boolean
---@field catch_up? "latest"|"all" Use `rules.catch_up`.
---@field first? integer Where its first window begins.
---@field last? integer Where its last window ends.
---@field deadline? integer
---@field on_late? Route
---@field tags? string[]
---@field packed string The whole definition: an array of these fields and the params.
---@field params string Packed.

---@class OpenRun A run that is a job now.
---@field job_id string
---@field window_start integer
---@field window_end integer
---@field is_belated? boolean A live run that lacked its input when it was due.

---@class RuleState
---@field cursor integer The live windows that end by then have run, are running or are gaps.
---@field accounted_until? integer The end of the last of those.
---@field next_end? integer The end of the next.
---@field unchecked_from? integer What it lacks since then is yet to be made a gap.
---@field waits_for? string The rule whose run its next window waits for.
---@field has_lacked_input? boolean
---@field recheck? Span Windows in it that lacked input may have it now.
---@field late_at? integer Its score among the late rules.
---@field deadline_checked? integer The windows that end by then have had their deadline.
---@field late_window? Span The last of those, if it was not done.
---@field cycle? string[] The rules that it is on a cycle with.
---@field live_runs OpenRun[]
---@field has_manual_runs? boolean
---@field recent {job_id: string, window_end: integer, status: Ended}[] Newest first.
---@field created_at integer
---@field paused? string Why it is.
---@field paused_at? integer
---@field is_undeclared? boolean It is paused because no worker declares it.
---@field owner? string The worker whose declaration holds.
---@field unowned_at? integer When that worker left.
---@field ignored_since? integer When workers that do not declare it began to serve its queue.
---@field is_dormant? boolean A client stored it from its own code, and no worker has declared it.

local function save(tx, loaded)
  for id, entry in pairs(loaded) do
    local packed = cmsgpack.pack(entry.state)
    if packed ~= entry.stored then call("HSET", tx.keys.rule_states, id, packed) end
  end
end

local function loaded_by(tx) return transaction.cache(tx, "rules") end

---@return table<string, {state: RuleState, stored?: string}>
local function states_of(tx) return transaction.cache(tx, "rule_states", save) end

---@param id string
function rules.item(id) return agenda.item("rule", id) end

---@type fun(packed: string): Rule
rules.parse = packing.remembering(function(packed)
  local params_at, rule = cmsgpack.unpack_one(packed, #packing.array_head(2))
  rule.packed, rule.params = packed, string.sub(packed, params_at + 1)
  return rule
end)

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
  local states = states_of(tx)
  if not states[rule.id] then
    local stored = call("HGET", tx.keys.rule_states, rule.id)
    states[rule.id] = { state = cmsgpack.unpack(stored), stored = stored }
    transaction.spend(tx, #stored / BYTES_PER_STEP)
  end
  return states[rule.id].state
end

---@param tx Transaction
---@param rule Rule?
function rules.is_live(tx, rule)
  return rule ~= nil and rule.live and not rules.state(tx, rule).is_dormant
end

--- Text that differs for each definition.
---@param rule Rule
---@return string
function rules.fingerprint(rule) return redis.sha1hex(rule.packed) end

---@param tx Transaction
---@param id string
function rules.has_readers(tx, id) return call("EXISTS", tx.keys.readers .. id) == 1 end

--- By default, a rule on either side of an `after` skips no window.
---@param tx Transaction
---@param rule Rule
function rules.catch_up(tx, rule)
  return rule.catch_up or (#rule.after > 0 or rules.has_readers(tx, rule.id)) and "all" or "latest"
end

--- The indexes that list the rule.
---@param rule Rule
---@return string[] keys
local function indexes_of(tx, rule)
  local found = { tx.keys.rule_index }
  for _, tag in ipairs(rule.tags or {}) do
    found[#found + 1] = tx.keys.tagged .. tag
  end
  for _, id in ipairs(rule.after) do
    found[#found + 1] = tx.keys.readers .. id
  end
  return found
end

---@param tx Transaction
---@param rule Rule
function rules.list(tx, rule)
  for _, key in ipairs(indexes_of(tx, rule)) do
    call("ZADD", key, "0", rule.id)
  end
end

---@param rule Rule
local function unlist(tx, rule)
  for _, key in ipairs(indexes_of(tx, rule)) do
    call("ZREM", key, rule.id)
  end
end

--- Stores a definition. The rule keeps the state that it has, or gets a new one.
---@param tx Transaction
---@param new Rule
function rules.store(tx, new)
  local old = rules.get(tx, new.id)
  if old then
    unlist(tx, old)
  else
    transaction.stamp_format(tx)
    local state = { cursor = tx.now, created_at = tx.now, live_runs = {}, recent = {} }
    states_of(tx)[new.id] = { state = state }
  end
  rules.list(tx, new)
  loaded_by(tx)[new.id] = new
  call("HSET", tx.keys.rules, new.id, new.packed)
end

---@param tx Transaction
---@param rule Rule
function rules.erase(tx, rule)
  loaded_by(tx)[rule.id], states_of(tx)[rule.id] = false, nil
  call("HDEL", tx.keys.rules, rule.id)
  call("HDEL", tx.keys.rule_states, rule.id)
  call("ZREM", tx.keys.late_rules, rule.id)
  unlist(tx, rule)
end

---@param tx Transaction
---@param id string
function rules.tend_soon(tx, id) agenda.soon(tx, rules.item(id)) end

--- Has an agenda item come up when more is known of this rule's windows.
---@param tx Transaction
---@param id string
---@param item string
function rules.follow(tx, id, item) agenda.wait_for(tx, rules.item(id), item) end

---@param tx Transaction
---@param id string
function rules.tell_followers(tx, id) agenda.announce(tx, rules.item(id)) end

return rules
