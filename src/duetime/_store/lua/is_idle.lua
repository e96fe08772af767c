-- is_idle: whether nothing that this worker serves is ready or retrying, nothing runs anywhere,
-- and no group runs
-- ARGV     1 worker id
-- Returns  "idle" or "busy"
-- flags: no-writes
-- include: ranking workers
local worker = load_worker(ARGV[1])
if not worker or #ready_lanes(worker) > 0 then return "busy" end

for _, name in ipairs(call("ZRANGE", keys.due_lanes, 0, -1)) do
  local lane = get_lane(name)
  if can_run(worker, lane) and (is_overdue(lane) or call("EXISTS", keys.retrying .. name) == 1) then
    return "busy"
  end
end
for _, id in ipairs(call("ZRANGE", keys.leases, 0, -1)) do
  if call("EXISTS", keys.worker .. id .. ":claims") == 1 then return "busy" end
end
for _, status in ipairs(call("HVALS", keys.open_groups)) do
  if status == "running" then return "busy" end
end
return "idle"
