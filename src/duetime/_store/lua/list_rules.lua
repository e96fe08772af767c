-- list_rules: one page of rule ids, sorted as text
-- ARGV     1 prefix, 2 the last id of the page before or "", 3 the size of the page
-- Returns  [ids]
-- flags: no-writes
local from = ARGV[2] ~= "" and "(" .. ARGV[2] or "[" .. ARGV[1]
return call("ZRANGEBYLEX", keys.rule_index, from, "(" .. ARGV[1] .. "\255", "LIMIT", 0, ARGV[3])
