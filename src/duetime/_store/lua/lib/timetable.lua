-- The boundaries of a schedule's windows. A schedule has `every` in ms, or `cron` and `page_span`.
-- Cron firings come from Python in pages, each of one span of time with the firing before it and
-- the one after. Work that needs a missing page waits until a worker has computed it.
local timetable = {}
local MISSING = "a page is missing"
local pages, missing_page = {}, nil

local function page_at(schedule, at)
  local from = at - at % schedule.page_span
  local name = string.format("%d\t%d\t%s\t%s", from, from + schedule.page_span, schedule.tz, schedule.cron)
  if not pages[name] then
    local packed = call("HGET", keys.pages, name)
    if not packed then
      missing_page = name
      error(MISSING, 0)
    end
    pages[name] = cmsgpack.unpack(packed)
  end
  return pages[name]
end

-- The last boundary at or before `at`, and the first one after it.
local function around(schedule, at)
  if schedule.every then
    local floor = at - at % schedule.every
    return floor, floor + schedule.every
  end
  local firings, i = page_at(schedule, at), 2
  while firings[i] <= at do
    i = i + 1
  end
  return firings[i - 1], firings[i]
end

function timetable.floor(schedule, at)
  return (around(schedule, at))
end

function timetable.next(schedule, at)
  return (select(2, around(schedule, at)))
end

-- Runs `work`, which must look up its boundaries before it changes anything. Returns the name of
-- the page that stopped it, if one did. Then the agenda's `item`, if given, waits for that page.
function timetable.attempt(item, work, argument)
  local is_done, problem = pcall(work, argument)
  if is_done then return nil end
  if problem ~= MISSING then error(problem, 0) end
  if item then
    if call("SADD", keys.wanted_pages, missing_page) == 1 then lib.workers.ring_any() end
    lib.agenda.wait_for("page\t" .. missing_page, item)
  end
  return missing_page
end

return timetable
