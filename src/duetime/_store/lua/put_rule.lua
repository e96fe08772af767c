-- put_rule: makes or changes a rule at run time
-- ARGV     1 receipt, 2 the rule, 3 "dormant" to store it only if it is missing, and not to fire it
-- Returns  ["done"], ["declared"] if running workers declare it, or ["cycle", ids]
return lib.once.apply(function()
  local rules = lib.rules
  local definition = rules.parse(ARGV[2])
  local old = rules.get(definition.id)
  if ARGV[3] == "dormant" then
    rules.define_dormant(definition)
    return { "done" }
  end
  if old and rules.state(old).owner and lib.declarations.declarer(old.id) then return { "declared" } end
  local cycle = rules.find_cycle({ definition })
  if cycle then return { "cycle", cycle } end

  rules.set_owner(rules.define(definition), nil)
  lib.agenda.work()
  -- If it is the next thing due, a worker has to set its timer anew.
  if call("ZRANK", keys.agenda, "rule\t" .. definition.id) == 0 then lib.workers.ring_any() end
  return { "done" }
end)
