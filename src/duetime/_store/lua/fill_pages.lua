-- fill_pages: stores stretches of cron firings, and resumes what waited for them
-- ARGV     the name and the packed firings of each page
-- Returns  "filled"
-- flags: allow-oom
local KEPT_FOR, LONGEST = 10 * 1000, 24 * 3600 * 1000
for i = 1, #ARGV, 2 do
  local name = ARGV[i]
  local time_left = tonumber(string.match(name, "\t(-?%d+)")) - now
  call("HSET", keys.pages, name, ARGV[i + 1])
  call("ZADD", keys.page_expiries, real_now + KEPT_FOR + math.max(0, math.min(time_left, LONGEST)), name)
  call("SREM", keys.wanted_pages, name)
  lib.agenda.wake("page\t" .. name)
end
return commit("filled")
