--- A group's head, and as many of its backfills as fit in a call. Each is read at one instant.
local groups = require("rules.groups")
local packing = require("runtime.packing")
local progress = require("rules.progress")
local transaction = require("runtime.transaction")

---@class GroupRequest
---@field group_id string
---@field extent "head"|"backfills"|"entries"
---@field first integer The number of the first backfill that is wanted.

--- The reply is a StoredGroup (see _store/backfills.py), or nil.
---@param tx Transaction
---@param request GroupRequest
return function(tx, request)
  local group = groups.load(tx, request.group_id)
  if not (group and groups.is_visible(group)) then return packing.NIL end
  local found = {}
  for number = request.first, request.extent == "head" and 0 or group.head.size do
    local backfill = groups.backfill(tx, group, groups.position(number))
    found[#found + 1] = progress.of_backfill(tx, group, backfill, request.extent == "entries")
    if not transaction.spend(tx) then break end
  end
  return packing.map({ id = group.id, head = group.head }, { backfills = packing.array(found) })
end
