-- The next window of a backfill: an entry to be redone, else the one at its cursor. The cursor
-- moves through a range until it meets `stop`.
local cursors = {}
local groups = lib.groups

function cursors.has_more(backfill)
  return backfill.redo > 0 or backfill.cursor ~= backfill.stop
end

-- Moves on to the next range, if there is one.
function cursors.enter_range(group, backfill)
  if backfill.entered == backfill.ranges then return end
  local is_reverse = group.stored.reverse
  local index = is_reverse and backfill.ranges - 1 - backfill.entered or backfill.entered
  local from, to = groups.range_at(groups.ranges(group, backfill, index, 1), 0)
  backfill.cursor, backfill.stop = is_reverse and to or from, is_reverse and from or to
  backfill.entered = backfill.entered + 1
end

local function first_redo(group, place)
  local key, low, high = group.key .. ":redo", "(" .. place, "(" .. place .. "z"
  if group.stored.reverse then return call("ZREVRANGEBYLEX", key, high, low, "LIMIT", 0, 1)[1] end
  return call("ZRANGEBYLEX", key, low, high, "LIMIT", 0, 1)[1]
end

-- The window at the cursor. Its backfill must have one, and a cron page may be missing.
function cursors.at_cursor(group, backfill)
  local cursor, every = backfill.cursor, backfill.every
  if group.stored.reverse then
    return math.max(every and cursor - every or lib.timetable.floor(backfill, cursor - 1), backfill.stop), cursor
  end
  return cursor, math.min(every and cursor + every or lib.timetable.next(backfill, cursor), backfill.stop)
end

-- Returns the window's start and end, and its member if it is to be redone.
function cursors.peek(group, place, backfill)
  if backfill.redo == 0 then return cursors.at_cursor(group, backfill) end
  local member = first_redo(group, place)
  local from, to = groups.entry_details(member)
  return from, to, member
end

-- The end of the next window, or less where that would take a cron page.
function cursors.earliest_end(group, place, backfill)
  if backfill.redo == 0 and not backfill.every then return backfill.cursor + 1 end
  return (select(2, cursors.peek(group, place, backfill)))
end

function cursors.pass(group, backfill, from, to, member)
  if member then
    call("ZREM", group.key .. ":redo", member)
    backfill.redo = backfill.redo - 1
  else
    backfill.cursor = group.stored.reverse and from or to
    if backfill.cursor == backfill.stop then cursors.enter_range(group, backfill) end
  end
end

return cursors
