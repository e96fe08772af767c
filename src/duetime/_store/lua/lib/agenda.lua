-- What is to be done later, or is too much for one script. An item is "kind\tname". Any worker or
-- producer sees to those that are due, and a script has a budget for them.
local agenda = {}
local BUDGET, DUE_BATCH, WAKE_BATCH = 500, 100, 200
local budget = BUDGET

function agenda.at(item, when)
  call("ZADD", keys.agenda, when, item)
end

function agenda.drop(item)
  call("ZREM", keys.agenda, item)
end

-- Takes one step of the budget, or several, and returns false if none is left.
function agenda.spend(steps)
  budget = budget - (steps or 1)
  return budget >= 0
end

-- `item` comes up when `wake` is called with the same `event`.
function agenda.wait_for(event, item)
  call("SADD", keys.waiters .. event, item)
end

function agenda.wake(event)
  local items = call("SPOP", keys.waiters .. event, WAKE_BATCH)
  for _, item in ipairs(items) do
    soon(item)
  end
  if #items == WAKE_BATCH then soon("wake\t" .. event) end
end

local function see_to(item)
  local kind, name = string.match(item, "^(%a+)\t(.*)$")
  if kind == "limit" then return lib.limits.feed(name) end
  if kind == "limits" then return lib.limits.sweep(name) end
  if kind == "rule" then return lib.timetable.attempt(item, lib.firing.tend, name) end
  if kind == "group" then return lib.timetable.attempt(item, lib.barrier.advance, name) end
  if kind == "links" then return lib.dependents.tell(name) end
  if kind == "unsealed" then return lib.dependents.abandon(name) end
  if kind == "suspect" then return lib.recovery.return_permit(name) end
  if kind == "owner" then return lib.declarations.elect(name) end
  if kind == "wake" then return agenda.wake(name) end
end

-- Sees to what this script has asked for. What the budget does not cover is due at once.
function agenda.work()
  local at = 1
  while pending[at] do
    local item = pending[at]
    pending[item], at = nil, at + 1
    if agenda.spend() then see_to(item) else call("ZADD", keys.agenda, "LT", now, item) end
  end
  for i = #pending, 1, -1 do
    pending[i] = nil
  end
end

function agenda.take_due()
  local items = call("ZRANGEBYSCORE", keys.agenda, "-inf", now, "LIMIT", "0", DUE_BATCH)
  if #items > 0 then call("ZREMRANGEBYRANK", keys.agenda, "0", #items - 1) end
  for _, item in ipairs(items) do
    soon(item)
  end
end

return agenda
