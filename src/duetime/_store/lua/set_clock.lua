-- set_clock: stops the clock that the scripts read at a given time, for tests
-- ARGV     1 the time in ms, or "" for the server's own clock
-- Returns  "set"
-- include: meta
stamp_format()
if ARGV[1] == "" then
  call("HDEL", keys.meta, "clock")
else
  call("HSET", keys.meta, "clock", ARGV[1])
end
call("HDEL", keys.meta, "tended_at")
return "set"
