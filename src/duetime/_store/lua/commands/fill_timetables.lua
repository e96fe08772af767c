--- Stores stretches of cron firings, and resumes what waited for them.
local timetables = require("rules.timetables")

--- `refused` names those whose zone the caller does not know.
---@param tx Transaction
---@param request {timetables: table<string, Timetable>, refused: string[]}
---@return Answer
return function(tx, request)
  for name, timetable in pairs(request.timetables) do
    timetables.store(tx, name, timetable)
  end
  for _, name in ipairs(request.refused) do
    timetables.refuse(tx, name)
  end
  return {}
end
