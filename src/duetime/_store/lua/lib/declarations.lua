-- Rules declared in code. Each has the definition of the newest running supervisor that declares
-- it. One that has been dropped from the code is paused.
local declarations = {}
local rules, workers, agenda = lib.rules, lib.workers, lib.agenda
local UNDECLARED_FOR, LOOK_AGAIN_AFTER = 10 * 60 * 1000, 60 * 1000
local UNDECLARED = "no worker has declared it for 10 minutes"

local function is_newer(worker, other)
  if worker.supervisor == other.supervisor then return worker.joined_at >= other.joined_at end
  return worker.born_at >= other.born_at
end

-- Returns a running worker that declares the rule, if there is one: the newest.
function declarations.declarer(id)
  local newest
  for _, worker in ipairs(workers.all()) do
    if call("HEXISTS", worker.key .. ":rules", id) == 1 and (not newest or is_newer(worker, newest)) then
      newest = worker
    end
  end
  return newest
end

local function adopt(worker, definition)
  rules.set_owner(rules.define(definition), worker.id)
end

function declarations.declare(worker, definitions)
  local owners = {}
  for _, definition in ipairs(definitions) do
    call("HSET", worker.key .. ":rules", definition.id, definition.packed)
    local rule = rules.get(definition.id)
    local owner_id = rule and rules.state(rule).owner
    if owner_id and owners[owner_id] == nil then owners[owner_id] = workers.load(owner_id) or false end
    local owner = owner_id and owners[owner_id]
    if not owner or is_newer(worker, owner) then adopt(worker, definition) end
  end
end

-- After a crash its supervisor gets a lease's time to start another process, so that an older
-- definition does not come back for a moment.
function declarations.retract(worker, has_crashed)
  for _, id in ipairs(call("HKEYS", worker.key .. ":rules")) do
    local rule = rules.get(id)
    if rule and rules.state(rule).owner == worker.id then
      rules.state(rule).unowned_at = now
      if has_crashed then agenda.at("owner\t" .. id, now + worker.lease) else soon("owner\t" .. id) end
    end
  end
end

-- Since when workers that do not declare the rule have served its queue.
local function ignored_since(rule, state)
  local since
  for _, worker in ipairs(workers.all()) do
    if workers.serves(worker, rule.queue) then since = math.min(since or worker.joined_at, worker.joined_at) end
  end
  return since and (state.ignored_since or math.max(since, state.unowned_at))
end

local function elect(id)
  local rule = rules.get(id)
  if not rule then return end
  local state = rules.state(rule)
  local worker = state.owner and declarations.declarer(id)
  if state.is_undeclared and (worker or not state.owner) then lib.firing.set_paused(rule, nil) end
  if worker then return adopt(worker, rules.parse(call("HGET", worker.key .. ":rules", id))) end
  if not (state.owner and rule.live) or state.paused then return end

  state.unowned_at = state.unowned_at or now
  state.ignored_since = ignored_since(rule, state)
  local pause_at = state.ignored_since and state.ignored_since + UNDECLARED_FOR
  if pause_at and pause_at <= now then
    lib.firing.set_paused(rule, UNDECLARED)
    state.is_undeclared = true
  else
    agenda.at("owner\t" .. id, pause_at or now + LOOK_AGAIN_AFTER)
  end
end

function declarations.elect(id)
  lib.timetable.attempt("owner\t" .. id, elect, id)
end

return declarations
