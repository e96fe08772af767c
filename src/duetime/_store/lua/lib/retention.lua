-- Ended jobs are listed in two logs, "failed" and "finished", and trimmed oldest first.
-- An entry covers jobs that ended together, so that a job costs the log next to nothing.
-- include: jobs
local TRIM_BATCH = 500
local KEY_OVERHEAD = 130 -- what the server spends on a job beside its bytes

local function is_still_ended(id, ended_at)
  local job = load_job(id)
  return job and job.finished == ended_at
end

-- Returns whether there is more to trim.
local function trim(log)
  local limits = call("HMGET", keys.meta, log .. "_age", "bytes_cap", log .. "_bytes")
  local age, cap, bytes = tonumber(limits[1]), tonumber(limits[2]), tonumber(limits[3])
  if not (age and bytes) then return false end

  local trimmed = 0
  while trimmed < TRIM_BATCH do
    local entry = call("XRANGE", keys.log .. log, "-", "+", "COUNT", "1")[1]
    if not entry then return false end
    local ended_at, size, status = cmsgpack.unpack(entry[2][2])
    if bytes <= cap and ended_at + age > now then return false end

    local ids = cmsgpack.unpack(entry[2][4])
    -- Jobs that did not complete have an entry each, and may have been retried since.
    if status == "complete" or is_still_ended(ids[1], ended_at) then
      call("HDEL", keys.jobs, unpack(ids))
      call("HDEL", keys.states, unpack(ids))
      call("HDEL", keys.errors, unpack(ids))
      call("HDEL", keys.payloads, unpack(ids))
    end
    call("XDEL", keys.log .. log, entry[1])
    bytes = call("HINCRBY", keys.meta, log .. "_bytes", -size)
    trimmed = trimmed + #ids + 2
  end
  return true
end

local function retain(status, ids, bytes)
  local log = status == "failed" and "failed" or "finished"
  local size = bytes + #ids * KEY_OVERHEAD
  call("XADD", keys.log .. log, "*", "end", cmsgpack.pack(now, size, status), "ids", cmsgpack.pack(ids))
  local total = call("HINCRBY", keys.meta, log .. "_bytes", size)
  if total > (tonumber(call("HGET", keys.meta, "bytes_cap")) or total) then trim(log) end
end
