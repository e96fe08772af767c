--- Makes or changes a rule at run time. The one blob is its definition.
local agenda = require("runtime.agenda")
local cycles = require("rules.cycles")
local definitions = require("rules.definitions")
local manifests = require("workers.manifests")
local rules = require("rules.rules")

--- It refuses with "declared" if running workers declare the rule, and with "changed" if `replacing` is
--- not the stored rule's fingerprint. A dormant rule is stored only if no other kind has its id.
---@param tx Transaction
---@param request {is_dormant: boolean, replacing?: string}
---@param blobs string[]
---@return Answer
return function(tx, request, blobs)
  local new = rules.parse(unpack(blobs))
  if request.is_dormant then
    definitions.define_dormant(tx, new)
    return {}
  end
  local old = rules.get(tx, new.id)
  if old and rules.state(tx, old).owner and manifests.newest(tx, new.id) then
    return { refusal = "declared" }
  end
  if request.replacing and request.replacing ~= (old and rules.fingerprint(old)) then
    return { refusal = "changed" }
  end
  local cycle = cycles.find(tx, { [new.id] = new.after })
  if cycle then return { cycle = cycle } end

  definitions.set_owner(tx, definitions.define(tx, new), nil)
  return { unfinished = old and agenda.work_on(tx, definitions.rewrite_item(new.id)) }
end
