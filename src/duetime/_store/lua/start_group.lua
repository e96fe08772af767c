-- start_group: stores a backfill group and releases its first runs
-- ARGV     1 receipt, 2 group id, 3 the group, 4 [backfills], 5 their ranges; then the rules that
--          the caller declares and the server lacks
-- Returns  ["done"], ["conflict", rule id, group id] or ["not_found", rule id]
local groups, rules = lib.groups, lib.rules
local id, backfills, RANGE_BYTES = ARGV[2], cmsgpack.unpack(ARGV[4]), groups.RANGE_BYTES

return lib.once.apply(function()
  local declared = {}
  for i = 6, #ARGV do
    local rule = rules.parse(ARGV[i])
    declared[rule.id] = rule
  end
  for _, backfill in ipairs(backfills) do
    if not (declared[backfill.rule] or rules.get(backfill.rule)) then return { "not_found", backfill.rule } end
    local from = backfill.first_range * RANGE_BYTES
    local other = groups.find_conflict(backfill.rule, string.sub(ARGV[5], from + 1, from + backfill.ranges * RANGE_BYTES))
    if other then return { "conflict", backfill.rule, other } end
  end

  stamp_format()
  for _, rule in pairs(declared) do
    rules.define_dormant(rule)
  end
  call("HSET", keys.group .. id, "group", ARGV[3])
  call("SET", keys.group .. id .. ":ranges", ARGV[5])
  call("ZADD", keys.groups, real_us, id)
  local group = groups.load(id)
  group.stored.created_at = now
  for number, backfill in ipairs(backfills) do
    local place = groups.place(number)
    group.backfills[place], backfill.settled = backfill, lib.coverage.settled_until(rules.get(backfill.rule))
    lib.cursors.enter_range(group, backfill)
    lib.barrier.offer(group, place, backfill)
  end
  groups.set_status(group, "running")
  soon(group.item)
  return { "done" }
end)
