-- A run is a job whose extras have `run`: {rule id, window start, window end, group id, the
-- backfill's place, time zone}. A live run has false for the group and the place.
local runs = {}
local jobs, rules = lib.jobs, lib.rules

local function write(rule, run, due, id)
  return jobs.create(due, { run = run, expires = not run[4] and rule.expires or nil }, rule, rule.params, id)
end

-- The job is in no place yet.
function runs.create(rule, from, to, due, group_id, place, tz)
  return write(rule, { rule.id, from, to, group_id or false, place or false, tz or rule.tz }, due)
end

-- Each run uses the rule's current code and params. For a job that is in no place.
function runs.refresh(job)
  local rule = rules.get(job.extras.run[1])
  if not rule then return end
  local fresh = write(rule, job.extras.run, job.history.due, job.id)
  if fresh.task ~= job.task and job.history.hold == "unknown" then job.history.hold = nil end
  job.record, job.extras = fresh.record, fresh.extras
  job.task, job.queue, job.priority = fresh.task, fresh.queue, fresh.priority
end

-- The rule has changed, so its runs that no worker has are written anew.
function runs.reroute(rule)
  local ids = {}
  local function collect(out)
    for _, run in ipairs(out) do
      ids[#ids + 1] = run[1]
    end
  end
  collect(rules.state(rule).out)
  local groups = call("HGETALL", keys.backfilling .. rule.id)
  for i = 1, #groups, 2 do
    collect(lib.groups.backfill(lib.groups.load(groups[i]), groups[i + 1]).out)
  end
  local claims = lib.workers.find_claims(ids)
  for _, id in ipairs(ids) do
    local job = not claims[id] and jobs.load(id)
    if job then
      lib.placing.withdraw(job)
      lib.placing.requeue(job, job.history.due, job.history.hold == "unknown" and "unknown" or nil)
    end
  end
end

-- Removes a job from a list of runs that are out, and returns its item.
function runs.remove(out, id)
  for i, run in ipairs(out) do
    if run[1] == id then return table.remove(out, i) end
  end
end

function runs.ended(job)
  local run = job.extras.run
  if job.status == "complete" then lib.gaps.cover(run[1], run[2], run[3]) end
  if run[4] then lib.barrier.run_ended(job) else lib.firing.run_ended(job) end
end

return runs
