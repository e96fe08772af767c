-- change_group: pauses, resumes, cancels or retries a backfill group
-- ARGV     1 receipt, 2 group id, 3 "pause", "resume", "cancel" or "retry"
-- Returns  ["done"], ["not_found"], ["status", the status that rules it out],
--          ["conflict", rule id, group id] or ["deleted", rule id]
-- flags: allow-oom
local groups, jobs = lib.groups, lib.jobs
local verbs = {}

function verbs.pause(group)
  if not groups.is_open(group) then return { "status", group.stored.status } end
  if group.stored.status == "running" then groups.set_status(group, "paused", "paused by hand") end
end

function verbs.resume(group)
  if not groups.is_open(group) then return { "status", group.stored.status } end
  group.stored.accepted = group.stored.failures
  groups.set_status(group, "running")
  for _, id in ipairs(groups.jobs_out(group)) do
    local job = jobs.load(id)
    if job and job.history.waits_for == "group" then lib.placing.remove_blocker(job) end
  end
  soon(group.item)
end

function verbs.cancel(group)
  if not groups.is_open(group) then return end
  groups.set_status(group, "cancelled")
  local ids = groups.jobs_out(group)
  local claims = lib.workers.find_claims(ids)
  for _, id in ipairs(ids) do
    local job = jobs.load(id)
    if job then lib.control.cancel(job, claims) end
  end
end

local function check_reopening(group)
  for _, backfill in groups.each(group) do
    if not lib.rules.get(backfill.rule) then return { "deleted", backfill.rule } end
    local other = groups.find_conflict(backfill.rule, groups.ranges(group, backfill, 0, backfill.ranges))
    if other then return { "conflict", backfill.rule, other } end
  end
end

function verbs.retry(group)
  local status = group.stored.status
  if status == "complete" then return end
  if status == "cancelled" then return { "status", status } end
  local refusal = status == "failed" and check_reopening(group)
  if refusal then return refusal end

  local redo, failed = group.key .. ":redo", group.key .. ":failed"
  call("ZUNIONSTORE", redo, 2, redo, failed)
  call("UNLINK", failed)
  group.stored.failures = 0
  groups.set_status(group, "running")
  for place, backfill in groups.each(group) do
    backfill.redo = backfill.redo + backfill.failed + backfill.cancelled
    backfill.failed, backfill.cancelled, backfill.followers = 0, 0, nil
    lib.barrier.offer(group, place, backfill)
  end
  return verbs.resume(group)
end

return lib.once.apply(function()
  local group = groups.load(ARGV[2])
  if not group then return { "not_found" } end
  return verbs[ARGV[3]](group) or { "done" }
end)
