--- The statistics of tasks, and some of the tasks that running workers declare.
local collections = require("runtime.collections")
local packing = require("runtime.packing")
local tasks = require("jobs.tasks")

local BATCH = 500

--- The reply has `declared`, a `cursor` unless that is all, and in the first call `tallies`.
---@param tx Transaction
---@param request {cursor?: string}
return function(tx, request)
  local found, cursor = collections.scan("HSCAN", tx.keys.owners, request.cursor, BATCH)
  local declared = {}
  for subject in collections.pairs(found) do
    local name = string.match(subject, "^task\t(.*)$")
    if name and tasks.present_name(tx, name) == name then declared[#declared + 1] = name end
  end
  local tallies = request.cursor and {} or collections.read_hash(tx.keys.task_totals)
  return packing.map(
    { declared = declared, cursor = cursor },
    { tallies = packing.map({}, tallies) }
  )
end
