-- start_group: stores a backfill group and releases its first runs
-- ARGV     1 receipt, 2 group id, 3 the group, 4 [backfills], 5 [rules to store if missing]
-- Returns  "started"
-- include: once groups
return once(function()
  for _, rule in ipairs(cmsgpack.unpack(ARGV[5])) do
    call("HSETNX", keys.rules, rule.id, cmsgpack.pack(rule))
  end
  call("HSET", keys.group .. ARGV[2], "group", ARGV[3])
  local group = load_group(ARGV[2])
  group.stored.created_at = now
  for i, backfill in ipairs(cmsgpack.unpack(ARGV[4])) do
    local place = string.format("%05d", i)
    group.backfills[place] = backfill
    offer_next_run(group, place, backfill)
  end
  set_group_status(group, "running")
  advance(group)
  ring_bells()
  return "started"
end)
