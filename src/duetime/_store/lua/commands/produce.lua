--- Fires rules, promotes due jobs and does the upkeep, for a producer that runs no jobs.
local agenda = require("runtime.agenda")
local schedule = require("jobs.schedule")
local timers = require("workers.timers")
local timetables = require("rules.timetables")
local transaction = require("runtime.transaction")
local upkeep = require("workers.upkeep")

---@param tx Transaction
---@return {wait_us?: integer, wanted_timetables?: string[], faults?: Fault[]}
return function(tx)
  local has_chores = timers.is_upkeep_due(tx) and upkeep.run(tx)
  agenda.work_on_due(tx)
  schedule.promote(tx)
  agenda.attend(tx)
  transaction.flush(tx)
  return {
    wait_us = has_chores and 0 or timers.wait_us(tx),
    wanted_timetables = timetables.wanted(tx),
    faults = tx.new_faults,
  }
end
