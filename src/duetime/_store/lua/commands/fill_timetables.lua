--- Stores stretches of cron firings, and resumes what waited for them.
local timetables = require("rules.timetables")

---@param tx Transaction
---@param request {firings: table<string, integer[]>} By the timetable's name.
---@return Answer
return function(tx, request)
  for name, firings in pairs(request.firings) do
    timetables.store(tx, name, firings)
  end
  return {}
end
