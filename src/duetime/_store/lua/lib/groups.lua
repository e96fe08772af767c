-- Stored backfill groups. A backfill is a cursor over its ranges, which stand in one string for the
-- whole group. Its `place` is its position in the request, as text of one width so that it sorts.
-- Failed entries, and those to be redone, are members that sort by place and then by time.
local RANGE_BYTES = 16
local groups = { RANGE_BYTES = RANGE_BYTES }
local TIME_SHIFT = 10 ^ 14 -- keeps times before 1970 positive
local loaded = {}

function groups.load(id)
  if not loaded[id] then
    local key = keys.group .. id
    local packed = call("HGET", key, "group")
    if not packed then return nil end
    loaded[id] = { id = id, key = key, item = "group\t" .. id, stored = cmsgpack.unpack(packed), backfills = {} }
  end
  return loaded[id]
end

function groups.place(number)
  return string.format("%05d", number)
end

function groups.backfill(group, place)
  group.backfills[place] = group.backfills[place] or cmsgpack.unpack(call("HGET", group.key, place))
  return group.backfills[place]
end

-- Iterates over the places and backfills of a group.
function groups.each(group)
  local number = 0
  return function()
    number = number + 1
    local place = number <= group.stored.size and groups.place(number) or nil
    return place, place and groups.backfill(group, place)
  end
end

on_commit(function()
  for _, group in pairs(loaded) do
    for place, backfill in pairs(group.backfills) do
      call("HSET", group.key, place, cmsgpack.pack(backfill))
    end
    call("HSET", group.key, "group", cmsgpack.pack(group.stored))
  end
end)

-- `count` of a backfill's ranges from its `first`, which counts from 0, as stored.
function groups.ranges(group, backfill, first, count)
  local from = (backfill.first_range + first) * RANGE_BYTES
  return call("GETRANGE", group.key .. ":ranges", from, from + count * RANGE_BYTES - 1)
end

function groups.range_at(ranges, index)
  local from, to = struct.unpack(">i8i8", ranges, index * RANGE_BYTES + 1)
  return from, to
end

-- Sorts just before the member of the entry that ends at `run_at`.
function groups.entry_prefix(place, run_at)
  return string.format("%s%015d", place, run_at + TIME_SHIFT)
end

function groups.entry_details(member)
  return cmsgpack.unpack(string.sub(member, #groups.entry_prefix("00000", 0) + 1))
end

local function do_overlap(ours, theirs)
  local i, j = 0, 0
  while i * RANGE_BYTES < #ours and j * RANGE_BYTES < #theirs do
    local our_from, our_to = groups.range_at(ours, i)
    local their_from, their_to = groups.range_at(theirs, j)
    if our_from < their_to and their_from < our_to then return true end
    if our_to <= their_to then i = i + 1 else j = j + 1 end
  end
  return false
end

-- Returns the id of an unfinished group that has some of these windows of this rule, if any.
function groups.find_conflict(rule_id, ranges)
  local others = call("HGETALL", keys.backfilling .. rule_id)
  for i = 1, #others, 2 do
    local other = groups.load(others[i])
    local backfill = groups.backfill(other, others[i + 1])
    if do_overlap(ranges, groups.ranges(other, backfill, 0, backfill.ranges)) then return other.id end
  end
end

function groups.is_open(group)
  return group.stored.status == "running" or group.stored.status == "paused"
end

function groups.set_status(group, status, reason)
  local was_open = call("HEXISTS", keys.open_groups, group.id) == 1
  group.stored.status, group.stored.reason = status, reason
  if groups.is_open(group) then
    call("HSET", keys.open_groups, group.id, status)
    if was_open then return end
    group.stored.ended_at = nil
    call("ZREM", keys.ended_groups, group.id)
    for place, backfill in groups.each(group) do
      call("HSET", keys.backfilling .. backfill.rule, group.id, place)
    end
  else
    group.stored.ended_at = now
    call("HDEL", keys.open_groups, group.id)
    call("ZADD", keys.ended_groups, now, group.id)
    call("UNLINK", group.key .. ":next")
    for _, backfill in groups.each(group) do
      call("HDEL", keys.backfilling .. backfill.rule, group.id)
    end
  end
end

-- Returns the ids of the runs that are jobs now.
function groups.jobs_out(group)
  local ids = {}
  for _, backfill in groups.each(group) do
    for _, run in ipairs(backfill.out) do
      ids[#ids + 1] = run[1]
    end
  end
  return ids
end

function groups.drop(id)
  local key = keys.group .. id
  loaded[id] = nil
  call("UNLINK", key, key .. ":ranges", key .. ":next", key .. ":failed", key .. ":redo")
  call("ZREM", keys.ended_groups, id)
  call("ZREM", keys.groups, id)
  return true
end

return groups
