--- Finds a cycle that a worker's rules would close with rules made at run time. A rule that only
--- other versions of the code declare must not keep this version from starting.
local cycles = require("rules.cycles")
local rules = require("rules.rules")

---@param tx Transaction
---@param request {after: table<string, string[]>} By rule id.
---@return Answer
return function(tx, request)
  local function is_made_at_run_time(rule) return not rules.state(tx, rule).owner end
  return { cycle = cycles.find(tx, request.after, is_made_at_run_time) }
end
