-- is_idle: whether nothing that this worker serves is ready or retrying, nothing runs anywhere,
-- and no group runs
-- ARGV     1 worker id
-- Returns  "idle" or "busy"
-- flags: no-writes
local worker = lib.workers.load(ARGV[1])
if not worker or #lib.ranking.in_view(worker) > 0 then return "busy" end
if (lib.producer.next_due() or math.huge) <= now or call("EXISTS", keys.wanted_pages) == 1 then
  return "busy"
end

for _, lane in ipairs(lib.lanes.all()) do
  local is_retrying = call("EXISTS", keys.retrying .. lane.name) == 1
  if is_retrying and lib.ranking.can_run(worker, lane) and not lib.lanes.is_paused(lane.queue) then
    return "busy"
  end
end
for _, other in ipairs(lib.workers.keys()) do
  if call("EXISTS", other .. ":claims") == 1 then return "busy" end
end
for _, status in ipairs(call("HVALS", keys.open_groups)) do
  if status == "running" then return "busy" end
end
return "idle"
