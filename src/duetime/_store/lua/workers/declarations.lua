--- The rules in workers' manifests. One that has been dropped from the code is paused.
local definitions = require("rules.definitions")
local firing = require("rules.firing")
local manifests = require("workers.manifests")
local rules = require("rules.rules")
local timetables = require("rules.timetables")
local workers = require("workers.workers")

local declarations = {}

local UNDECLARED_FOR, LOOK_AGAIN_AFTER = 10 * 60 * 1000, 60 * 1000
local UNDECLARED = "no worker has declared it for 10 minutes"

local function adopt(tx, profile, rule)
  definitions.set_owner(tx, definitions.define(tx, rule), profile.id)
end

---@param tx Transaction
---@param profile Profile
---@param declared Rule
function declarations.declare(tx, profile, declared)
  local rule = rules.get(tx, declared.id)
  local owner_id = rule and rules.state(tx, rule).owner
  if manifests.add(tx, profile, declared.id, declared.packed, owner_id) then
    adopt(tx, profile, declared)
  end
end

--- For a rule of a worker that has been removed. Another is elected at `elect_at`.
---@param tx Transaction
function declarations.retract(tx, worker_id, id, elect_at)
  local rule = rules.get(tx, id)
  if not (rule and rules.state(tx, rule).owner == worker_id) then return end
  rules.state(tx, rule).unowned_at = tx.now
  manifests.call_election(tx, definitions.owner_item(id), elect_at)
end

--- Since when workers that do not declare the rule have served its queue.
---@param state RuleState
local function ignored_since(tx, rule, state)
  local since
  for _, profile in ipairs(workers.profiles(tx)) do
    if workers.serves(profile, rule.queue) then
      since = math.min(since or profile.joined_at, profile.joined_at)
    end
  end
  return since and (state.ignored_since or math.max(since, state.unowned_at))
end

--- The handler of a rule whose owner may have changed.
---@type Handler
function declarations.elect(tx, id)
  local rule, item = rules.get(tx, id), definitions.owner_item(id)
  if not rule then return nil end
  local state = rules.state(tx, rule)
  local declarer, packed
  if state.owner then
    declarer, packed = manifests.newest(tx, id)
  end
  local is_wanted_again = state.is_undeclared and (declarer or not state.owner)
  if is_wanted_again and not firing.set_paused(tx, rule, nil) then
    return timetables.wait(tx, item)
  end
  if declarer then return adopt(tx, declarer, rules.parse(packed)) end
  if not (state.owner and rule.live) or state.paused then return nil end

  state.unowned_at = state.unowned_at or tx.now
  state.ignored_since = ignored_since(tx, rule, state)
  if not state.ignored_since then return tx.now + LOOK_AGAIN_AFTER end
  if state.ignored_since + UNDECLARED_FOR > tx.now then
    return state.ignored_since + UNDECLARED_FOR
  end
  if not firing.set_paused(tx, rule, UNDECLARED) then return timetables.wait(tx, item) end
  state.is_undeclared = true
end

return declarations
