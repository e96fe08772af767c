--- Goes on with an agenda item that another command has left unfinished.
local agenda = require("runtime.agenda")

---@param tx Transaction
---@param request {item: string}
---@return Answer
return function(tx, request)
  local is_due = (agenda.due_at(tx, request.item) or math.huge) <= tx.now
  return { unfinished = is_due and agenda.work_on(tx, request.item) or nil }
end
