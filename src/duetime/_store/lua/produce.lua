-- produce: promotes due jobs and does the upkeep, for a producer that runs no jobs
-- Returns  microseconds until there is more to do, or -1
-- flags: allow-oom
-- include: upkeep promote
local has_chores = upkeep()
promote()
ring_bells()
return has_chores and 0 or time_to_next_due()
