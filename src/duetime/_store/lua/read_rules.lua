-- read_rules: the server's time, and the stored rules of these ids
-- ARGV     rule ids
-- Returns  [now, the ids of some stored rules, then each rule or nil]
-- flags: no-writes
-- include: meta
local SUGGESTIONS = 20
local reply = { now, call("HRANDFIELD", keys.rules, SUGGESTIONS) }
for i, id in ipairs(ARGV) do
  reply[i + 2] = call("HGET", keys.rules, id)
end
return reply
