-- Keys. A key is held by one unfinished job, which may have one follow-up waiting for it. After
-- that job completes, it may keep the key for its key_ttl.
local unique = {}
local jobs = lib.jobs

local function field_of(task, key)
  return task .. "\t" .. key
end

-- Returns the holder's id, its follow-up's or false, and when its key_ttl ends if it is complete.
function unique.find(task, key)
  local entry = call("HGET", keys.unique, field_of(task, key))
  if not entry then return nil end
  local holder, follow_up, kept_until = cmsgpack.unpack(entry)
  if kept_until and kept_until <= now then return nil end
  return holder, follow_up, kept_until
end

function unique.set(job, holder, follow_up, kept_until)
  local entry = cmsgpack.pack(holder, follow_up or false, kept_until)
  call("HSET", keys.unique, field_of(job.task, job.extras.key), entry)
end

function unique.release(job)
  local holder, follow_up = unique.find(job.task, job.extras.key)
  local field = field_of(job.task, job.extras.key)
  if job.id == follow_up then
    unique.set(job, holder)
  elseif job.id ~= holder then
    return
  elseif follow_up then
    unique.set(job, follow_up)
    lib.placing.remove_blocker(jobs.load(follow_up))
  elseif job.status == "complete" and job.extras.key_ttl then
    unique.set(job, holder, false, now + job.extras.key_ttl)
    call("ZADD", keys.unique_expiries, now + job.extras.key_ttl, field)
  else
    call("HDEL", keys.unique, field)
  end
end

-- Returns whether there is more to sweep.
function unique.sweep(batch)
  local fields = call("ZRANGEBYSCORE", keys.unique_expiries, "-inf", now, "LIMIT", 0, batch)
  for _, field in ipairs(fields) do
    if not unique.find(string.match(field, "^([^\t]*)\t(.*)$")) then call("HDEL", keys.unique, field) end
    call("ZREM", keys.unique_expiries, field)
  end
  return #fields == batch
end

return unique
