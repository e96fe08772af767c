--- More of a rule's spans than `read_rules` has given.
local spans = require("rules.spans")

---@class SpansRequest
---@field rule_id string
---@field set "covered"|"origins"|"gaps"|"failures"
---@field from integer
---@field to integer

---@param tx Transaction
---@param request SpansRequest
---@return SomeSpans
return function(tx, request)
  return spans.some(tx, tx.keys[request.set] .. request.rule_id, request.from, request.to)
end
