--- A group's head, and as many of its backfills as fit in a call. Each is read at one instant.
local entries = require("rules.entries")
local groups = require("rules.groups")
local packing = require("runtime.packing")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local ITEMS_PER_STEP, RANGES_PER_STEP = 5, 500

---@class GroupRequest
---@field group_id string
---@field extent "head"|"backfills"|"entries"
---@field first integer The number of the first backfill that is wanted.

--- The ids of the backfill's runs that workers have.
---@param backfill Backfill
local function running_of(tx, backfill)
  local ids, running = {}, {}
  for at, run in ipairs(backfill.open_runs) do
    ids[at] = run.job_id
  end
  for at, state in ipairs(#ids > 0 and select(2, records.read(tx, ids)) or {}) do
    if state and records.parse_state(state) == "running" then running[#running + 1] = ids[at] end
  end
  transaction.spend(tx, #ids / ITEMS_PER_STEP)
  return running
end

--- A packed StoredBackfill (see _store/backfills.py).
---@param group Group
local function describe(tx, group, position, with_entries)
  local backfill = groups.backfill(tx, group, position)
  local found, packed = { backfill = backfill, running = running_of(tx, backfill) }, {}
  if with_entries then
    local has_failed = backfill.failed + backfill.cancelled > 0
    found.failed = has_failed and entries.some(tx, group, ":failed", position) or nil
    found.redo = backfill.redo > 0 and entries.some(tx, group, ":redo", position) or nil
    packed.ranges = packing.binary(groups.ranges(group, backfill))
    transaction.spend(tx, backfill.ranges / RANGES_PER_STEP)
  end
  return packing.map(found, packed)
end

--- The reply has `head` and `backfills`, or is nil.
---@param tx Transaction
---@param request GroupRequest
return function(tx, request)
  local group = groups.load(tx, request.group_id)
  if not (group and groups.is_visible(group)) then return packing.NIL end
  local found = {}
  for number = request.first, request.extent == "head" and 0 or group.head.size do
    found[#found + 1] = describe(tx, group, groups.position(number), request.extent == "entries")
    if not transaction.spend(tx) then break end
  end
  return packing.map({ head = group.head }, { backfills = packing.array(found) })
end
