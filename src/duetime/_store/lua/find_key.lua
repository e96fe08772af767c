-- find_key: the unfinished job of a task that holds a key
-- ARGV     1 task, 2 key
-- Returns  its id, or nil
-- flags: no-writes
local holder, _, is_complete = lib.unique.find(ARGV[1], ARGV[2])
return not is_complete and holder or false
