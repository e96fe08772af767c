--- How far runs have come, for readers.
local entries = require("rules.entries")
local groups = require("rules.groups")
local packing = require("runtime.packing")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local progress = {}

local ITEMS_PER_STEP, RANGES_PER_STEP = 5, 500

--- The ids of those of these runs that workers have.
---@param tx Transaction
---@param open_runs OpenRun[]
---@return string[]
function progress.running_of(tx, open_runs)
  local ids, running = {}, {}
  for at, run in ipairs(open_runs) do
    ids[at] = run.job_id
  end
  for at, state in ipairs(#ids > 0 and select(2, records.read(tx, ids)) or {}) do
    if state and records.parse_state(state) == "running" then running[#running + 1] = ids[at] end
  end
  transaction.spend(tx, #ids / ITEMS_PER_STEP)
  return running
end

--- A packed StoredBackfill (see _store/backfills.py).
---@param tx Transaction
---@param group Group
---@param backfill Backfill
function progress.of_backfill(tx, group, backfill, with_entries)
  local found = { backfill = backfill, running = progress.running_of(tx, backfill.open_runs) }
  local packed = { plan = backfill.packed_plan }
  if with_entries then
    local position, has_failed = backfill.position, backfill.failed + backfill.cancelled > 0
    found.failed = has_failed and entries.some(tx, group, ":failed", position) or nil
    found.redo = backfill.redo > 0 and entries.some(tx, group, ":redo", position) or nil
    packed.ranges = packing.binary(groups.ranges(group, backfill))
    transaction.spend(tx, backfill.ranges / RANGES_PER_STEP)
  end
  return packing.map(found, packed)
end

return progress
