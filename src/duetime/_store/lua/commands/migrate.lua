--- Takes a step in converting what an older release has stored. How far it has come is stored
--- with each step, so any client can go on, and all other commands are refused until it is done.
local format_1 = require("migrations.format_1")
local transaction = require("runtime.transaction")

---@param tx Transaction
---@return Answer
return function(tx)
  if tx.format == 1 then
    transaction.stamp_format(tx) -- from now on, the older release refuses this data
    tx.summary.migration = { step = 1, cursor = {} }
  end
  local migration = tx.summary.migration
  while migration and tx.steps_left > 0 do
    if format_1.STEPS[migration.step](tx, migration.cursor) then
      migration = format_1.STEPS[migration.step + 1] and { step = migration.step + 1, cursor = {} }
      tx.summary.migration = migration
    end
    transaction.flush(tx) -- the next step reads the keys themselves
  end
  return { must_repeat = migration ~= nil }
end
