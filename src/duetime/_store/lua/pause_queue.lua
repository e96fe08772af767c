-- pause_queue: hides a queue's lanes from workers, or shows them again
-- ARGV     1 queue, 2 "pause" or "resume"
-- Returns  "done"
-- flags: allow-oom
local lanes, is_pause = lib.lanes, ARGV[2] == "pause"
stamp_format()
call(is_pause and "SADD" or "SREM", keys.paused_queues, ARGV[1])
for _, lane in ipairs(lanes.all(ARGV[1])) do
  if is_pause then
    lanes.unlist(lane)
  elseif call("XLEN", lane.ready) > 0 then
    lanes.list(lane)
  end
end
return commit("done")
