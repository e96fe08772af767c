--- More of a backfill's entries than `read_group` has given.
local entries = require("rules.entries")
local groups = require("rules.groups")

---@param tx Transaction
---@param request {group_id: string, position: string, set: EntrySet, after: integer}
---@return SomeEntries
return function(tx, request)
  local group = groups.load(tx, request.group_id)
  if not group then return { entries = {} } end
  return entries.some(tx, group, request.set, request.position, request.after)
end
