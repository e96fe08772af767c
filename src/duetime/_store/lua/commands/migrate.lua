--- Takes a step in converting what an older release has stored. How far it has come is stored
--- with each step, so any client can go on, and all other commands are refused until it is done.
local format_1 = require("migrations.format_1")
local transaction = require("runtime.transaction")

--- Unless it is forced, it refuses with "in_use". The last step has the status "converted".
---@param tx Transaction
---@param request {force: boolean}
---@return Answer
return function(tx, request)
  if tx.format == 1 then
    if not request.force and format_1.is_in_use(tx) then return { refusal = "in_use" } end
    transaction.stamp_format(tx) -- from now on, the older release refuses this data
    tx.summary.migration = { step = 1, cursor = {} }
  end
  local migration = tx.summary.migration
  if not migration then return {} end
  while migration and tx.steps_left > 0 and not tx.missing_timetable do
    if format_1.STEPS[migration.step](tx, migration.cursor) then
      migration = format_1.STEPS[migration.step + 1] and { step = migration.step + 1, cursor = {} }
      tx.summary.migration = migration
    end
    transaction.flush(tx) -- the next step reads the keys themselves
  end
  return migration and { must_repeat = true, missing_timetables = { tx.missing_timetable } }
    or { status = "converted" }
end
