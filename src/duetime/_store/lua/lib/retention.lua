-- Ended jobs are listed in a log for each status, and trimmed oldest first. Failed jobs have one
-- allowance of age and bytes, and the others share another.
-- An entry covers jobs that ended together, so that a job costs the log next to nothing.
local retention = {}
local jobs = lib.jobs
local TRIM_BATCH = 500
local KEY_OVERHEAD = 130 -- what the server spends on a job beside its bytes
local LOGS = { failed = { "failed" }, finished = { "complete", "cancelled", "expired" } }

-- Returns when the entry's jobs ended, their bytes and their ids.
function retention.parse_entry(entry)
  return cmsgpack.unpack(entry[2][2])
end

-- Jobs that did not complete have an entry each, and may have been retried or deleted since.
function retention.is_current(job, status, ended_at)
  return job and job.status == status and job.finished == ended_at
end

function retention.count_failed(change)
  call("HINCRBY", keys.meta, "failed_jobs", change)
end

local function head_of(status)
  local entry = call("XRANGE", keys.log .. status, "-", "+", "COUNT", "1")[1]
  if not entry then return nil end
  local head = { status = status, entry_id = entry[1] }
  head.ended_at, head.bytes, head.ids = retention.parse_entry(entry)
  return head
end

-- `pool` is "failed" or "finished". Returns whether there is more to trim.
function retention.trim(pool)
  local limits = call("HMGET", keys.meta, pool .. "_age", "bytes_cap", pool .. "_bytes")
  local age, cap, bytes = tonumber(limits[1]), tonumber(limits[2]), tonumber(limits[3])
  if not age or (bytes or 0) == 0 then return false end
  local heads = {}
  for _, status in ipairs(LOGS[pool]) do
    heads[status] = head_of(status)
  end

  local trimmed = 0
  while trimmed < TRIM_BATCH do
    local oldest
    for _, head in pairs(heads) do
      if not oldest or head.ended_at < oldest.ended_at then oldest = head end
    end
    if not oldest or (bytes <= cap and oldest.ended_at + age > now) then return false end

    local status, ids = oldest.status, oldest.ids
    if status == "complete" or retention.is_current(jobs.load(ids[1]), status, oldest.ended_at) then
      jobs.erase(ids)
      if status == "failed" then retention.count_failed(-1) end
    end
    call("XDEL", keys.log .. status, oldest.entry_id)
    bytes = call("HINCRBY", keys.meta, pool .. "_bytes", -oldest.bytes)
    heads[status], trimmed = head_of(status), trimmed + #ids + 4
  end
  return true
end

local cap
function retention.retain(status, ids, bytes)
  local pool = status == "failed" and "failed" or "finished"
  local size = bytes + #ids * KEY_OVERHEAD
  call("XADD", keys.log .. status, "*", "e", cmsgpack.pack(now, size, ids))
  if status == "failed" then retention.count_failed(1) end
  cap = cap or tonumber(call("HGET", keys.meta, "bytes_cap")) or math.huge
  local total = call("HINCRBY", keys.meta, pool .. "_bytes", string.format("%d", size))
  if total > cap then retention.trim(pool) end
end

return retention
