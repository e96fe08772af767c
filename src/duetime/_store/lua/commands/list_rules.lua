--- Some rule ids, sorted as text.
local collections = require("runtime.collections")

---@param tx Transaction
---@param request {prefix: string, after?: string, size: integer}
---@return {ids: string[]}
return function(tx, request)
  local key = tx.keys.rule_index
  return { ids = collections.with_prefix(key, request.prefix, request.after, request.size) }
end
