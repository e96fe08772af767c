-- set_clock: stops the clock that the scripts read at a given time, for tests
-- ARGV     1 the time in ms, or "" for the server's own clock
-- Returns  "set"
stamp_format()
if ARGV[1] == "" then
  call("HDEL", keys.meta, "clock")
else
  call("HSET", keys.meta, "clock", ARGV[1])
end
-- The next exchange does the upkeep, whatever has come due by the new time.
if not is_upkeep_due(true) then call("HSET", keys.meta, "tended_at", real_now - 2 * UPKEEP_EVERY) end
return "set"
