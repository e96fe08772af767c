-- clear_queue: cancels a batch of the queue's jobs that no worker has
-- ARGV     1 receipt, 2 queue, 3 how many at most
-- Returns  [how many it cancelled, 1 if there may be more]
-- flags: allow-oom
local jobs, placing, queue = lib.jobs, lib.placing, ARGV[2]

return lib.once.apply(function()
  local left, cancelled = tonumber(ARGV[3]), 0
  local function cancel(ids, is_taken)
    for _, id in ipairs(ids) do
      local job = jobs.load(id)
      if job and job.status == "open" then
        placing.withdraw(job, is_taken)
        lib.finish.job(job, "cancelled")
        cancelled = cancelled + 1
      end
    end
  end
  local function cancel_first_of(key)
    local ids = left > 0 and call("ZRANGE", key, 0, left - 1) or {}
    cancel(ids)
    if #ids > 0 then call("ZREM", key, unpack(ids)) end
    left = left - #ids
  end

  -- Blocked jobs go first, or cancelling the others would set them free.
  cancel_first_of(keys.blocked .. queue)
  for _, lane in ipairs(lib.lanes.all(queue)) do
    cancel_first_of(lane.due)
    local count = math.min(left, call("XLEN", lane.ready))
    if count > 0 then cancel(lib.streams.take(lane, count), true) end
    left = left - count
  end
  return { cancelled, left == 0 and 1 or 0 }
end)
