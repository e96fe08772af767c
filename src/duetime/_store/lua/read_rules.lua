-- read_rules: rules by id. Their gaps are brought up to date first, so this may write.
-- ARGV     1 "gaps" to have those too; then rule ids
-- Returns  [now, cron pages to fill first, then for each rule nil or [rule, state, gaps or count,
--          an upstream rule that does not fire]]
-- flags: allow-oom
local rules = lib.rules
local reply = { now, {} }
for i = 2, #ARGV do
  local rule = rules.get(ARGV[i])
  reply[i + 1] = false
  if rule then
    reply[2][#reply[2] + 1] = lib.timetable.attempt(nil, lib.coverage.record_gaps, rule)
    local key = keys.gaps .. rule.id
    local gaps = ARGV[1] == "gaps" and call("ZRANGE", key, 0, -1) or call("ZCARD", key)
    local absent = false
    for _, id in ipairs(rule.after) do
      absent = absent or (not rules.is_live(rules.get(id)) and id)
    end
    reply[i + 1] = { rule.packed, cmsgpack.pack(rules.state(rule)), gaps, absent }
  end
end
return commit(reply)
