--- Some of the jobs that match a filter.
local listing = require("jobs.listing")
local logs = require("jobs.logs")
local packing = require("runtime.packing")
local records = require("jobs.records")
local status = require("jobs.status")
local tasks = require("jobs.tasks")

local call = redis.call

local MOST_EXAMINED, MOST_BYTES = 250, 4 * 2 ^ 20

---@class JobFilter
---@field status? string
---@field task? string
---@field queue? string
---@field rule_id? string
---@field search? string
---@field aliases? string[]
---@field names? table<string, true> All of the task.

---@param job Job
local function mentions(tx, job, text)
  local problems = call("HGET", tx.keys.errors, job.id) or ""
  return job.id == text
    or string.find(job.record, text, 1, true)
    or string.find(problems, text, 1, true)
end

---@param filter JobFilter
local function names_of(tx, filter)
  local names = {}
  for _, some in ipairs({ tasks.names(tx, filter.task), filter.aliases }) do
    for _, name in ipairs(some) do
      names[name] = true
    end
  end
  return names
end

---@param filter JobFilter
---@param job Job
---@param item ListItem
local function matches(tx, filter, job, item)
  local is_current = not job.finished
  if item.entry then is_current = logs.is_current(job, item.entry) or false end
  return is_current
    and (not filter.names or filter.names[job.task])
    and (not filter.queue or job.queue == filter.queue)
    and (not filter.rule_id or job.run and job.run.rule_id == filter.rule_id)
    and (not filter.status or status.of_job(tx, job) == filter.status)
    and (not filter.search or mentions(tx, job, filter.search))
end

--- The reply has `jobs`, their descriptions; `examined`, how many it looked at; and a `cursor`
--- unless the list is at its end.
---@param tx Transaction
---@param request {filter: JobFilter, cursor?: ListCursor, size: integer, most_examined: integer}
return function(tx, request)
  local filter, found, seen, examined, bytes = request.filter, {}, {}, 0, 0
  filter.names = filter.task and names_of(tx, filter)
  local most_examined = math.min(request.most_examined, MOST_EXAMINED)
  local next_item, next_cursor = listing.open(tx, filter.status, filter.queue, request.cursor or {})
  for item in next_item do
    local job = not seen[item.id] and records.load(tx, item.id)
    examined = examined + 1
    if job and matches(tx, filter, job, item) then
      seen[job.id], found[#found + 1] = true, status.describe(tx, job)
      bytes = bytes + #found[#found]
    end
    if #found == request.size or examined == most_examined or bytes > MOST_BYTES then break end
  end
  return packing.map(
    { cursor = next_cursor(), examined = examined },
    { jobs = packing.array(found) }
  )
end
