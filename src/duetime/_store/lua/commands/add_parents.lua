--- Gives a new job more parents than one enqueue carries. If one is missing, the job is removed.
local agenda = require("runtime.agenda")
local dependencies = require("flow.dependencies")

---@param tx Transaction
---@param request {job_id: string, parents: string[], has_more: boolean}
---@return {missing_parent?: string}
return function(tx, request)
  local missing = dependencies.find_missing(tx, request.parents)
  if missing then
    agenda.soon(tx, agenda.item("unfinished_enqueue", request.job_id))
  else
    dependencies.add_more(tx, request.job_id, request.parents, request.has_more)
  end
  return { missing_parent = missing }
end
