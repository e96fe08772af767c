--- Format 1 lists in a job's history the parents that have not completed, if it has 20 at most.
local pins = require("jobs.pins")
local records = require("jobs.records")

local parents_1 = {}

--- The caller saves the job's state.
---@param tx Transaction
---@param job Job
function parents_1.convert(tx, job)
  local history = job.history --[[@as table]]
  local parents = history.parents
  history.parents, history.has_unknown_parents = nil, parents == "many" or nil
  if job.finished and parents then history.waits_for = "job" end
  if type(parents) ~= "table" then return end
  history.has_parents = true
  pins.add(tx, job, parents)
  for _, id in ipairs(job.finished and parents or {}) do
    if not records.load(tx, id) then redis.call("SADD", tx.keys.overdue, id) end -- see jobs.pins
  end
end

return parents_1
