-- change_rule: pauses, resumes or deletes a rule, or runs a window of it
-- ARGV     1 receipt, 2 rule id, 3 "pause", "resume", "delete" or "run", 4 and 5 the window to run
-- Returns  ["done", the job id of a run], ["not_found"], ["declared"], ["backfilling", group id],
--          ["crowded"], or ["page", the name of a cron page to fill first]
-- flags: allow-oom
local rules, verb = lib.rules, ARGV[3]
local MOST_OUT = 100

local function run(rule)
  if #rules.state(rule).out >= MOST_OUT and not rule.overlap then return { "crowded" } end
  local job = lib.runs.create(rule, tonumber(ARGV[4]), tonumber(ARGV[5]), now)
  lib.firing.add_extra_run(job)
  lib.placing.requeue(job, now)
  return { "done", job.id }
end

local function delete(rule)
  if lib.declarations.declarer(rule.id) then return { "declared" } end
  local group_id = call("HKEYS", keys.backfilling .. rule.id)[1]
  if group_id then return { "backfilling", group_id } end
  rules.delete(rule)
  return { "done" }
end

return lib.once.apply(function()
  local rule = rules.get(ARGV[2])
  if not rule then return { "not_found" } end
  if verb == "run" then return run(rule) end
  if verb == "delete" then return delete(rule) end

  local page = lib.timetable.attempt(nil, function()
    lib.firing.set_paused(rule, verb == "pause" and "paused by hand" or nil)
  end)
  if page then return { "page", page } end
  if verb == "resume" then
    rules.state(rule).ignored_since, rules.state(rule).unowned_at = nil, now
    soon("owner\t" .. rule.id)
    lib.workers.ring_any()
  end
  return { "done" }
end)
