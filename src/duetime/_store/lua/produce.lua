-- produce: fires rules, promotes due jobs and does the upkeep, for a producer that runs no jobs
-- Returns  [microseconds until there is more to do or -1, the cron pages that are wanted]
-- flags: allow-oom
local has_chores = is_upkeep_due() and lib.upkeep.run()
lib.producer.produce()
commit()
return { has_chores and 0 or lib.producer.wait_us(), call("SRANDMEMBER", keys.wanted_pages, 50) }
