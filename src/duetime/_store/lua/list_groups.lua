-- list_groups: one page of group ids, newest first
-- ARGV     1 the cursor or "", 2 the size of the page
-- Returns  [id, cursor after it, ...]
-- flags: no-writes
local from = ARGV[1] == "" and "+inf" or "(" .. ARGV[1]
return call("ZREVRANGEBYSCORE", keys.groups, from, "-inf", "WITHSCORES", "LIMIT", 0, ARGV[2])
