-- The format check, the clock and the counters.
-- include: keys
local FORMAT = 1
local call = redis.call

local format_found, test_clock, last_id, tended_at =
  unpack(call("HMGET", keys.meta, "format", "clock", "last_id", "tended_at"))
if format_found and tonumber(format_found) > FORMAT then
  return redis.error_reply("FORMAT " .. format_found .. " " .. FORMAT)
end

-- Leases, receipts and ids keep to real time, so that a test's clock can jump without harm.
local time = call("TIME")
local real_us = time[1] * 1000000 + time[2]
local real_now = math.floor(real_us / 1000)
local now_us = test_clock and test_clock * 1000 or real_us
local now = math.floor(now_us / 1000)

local function stamp_format()
  if not format_found then
    format_found = FORMAT
    call("HSET", keys.meta, "format", FORMAT)
  end
end

-- Returns the first of `count` job numbers. They follow the clock, so that a server which has
-- lost its data does not hand an old id to a new job.
local function reserve_job_numbers(count)
  stamp_format()
  local first = math.max((tonumber(last_id) or 0) + 1, real_us)
  last_id = first + count - 1
  call("HSET", keys.meta, "last_id", last_id)
  return first
end

-- Of one width, so that jobs due in the same millisecond sort in the order they came.
local function job_id(number)
  return string.format("%014x", number)
end

-- `kind` is "d" for a delay or "a" for an instant, in ms. The past means now.
local function due_time(kind, ms)
  if kind == "a" then return math.max(ms, now) end
  return ms > 0 and math.ceil(now_us / 1000) + ms or now
end
