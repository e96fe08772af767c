--- The next window of a backfill: an entry to be redone, else the one at its cursor. The cursor
--- moves through a range until it meets `stop`.
local entries = require("rules.entries")
local groups = require("rules.groups")
local timetables = require("rules.timetables")

local call = redis.call
local cursors = {}

---@param backfill Backfill
function cursors.has_more(backfill) return backfill.redo > 0 or backfill.cursor ~= backfill.stop end

--- Moves on to the next range, if there is one.
---@param group Group
---@param backfill Backfill
function cursors.enter_range(group, backfill)
  if backfill.entered == backfill.ranges then return end
  local is_reverse = group.head.reverse
  local index = is_reverse and backfill.ranges - 1 - backfill.entered or backfill.entered
  local from, to = groups.range_at(groups.ranges(group, backfill, index, 1), 0)
  backfill.cursor, backfill.stop = is_reverse and to or from, is_reverse and from or to
  backfill.entered = backfill.entered + 1
end

--- The window at the cursor, which must not be at its stop. It is nil if a timetable is missing.
---@param tx Transaction
---@param group Group
---@param backfill Backfill
---@return integer? from
---@return integer? to
function cursors.at_cursor(tx, group, backfill)
  local cursor, every = backfill.cursor, backfill.every
  if group.head.reverse then
    local from = every and cursor - every or timetables.floor(tx, backfill, cursor - 1)
    if from then return math.max(from, backfill.stop), cursor end
  else
    local to = every and cursor + every or timetables.next(tx, backfill, cursor)
    if to then return cursor, math.min(to, backfill.stop) end
  end
end

---@param tx Transaction
---@param group Group
---@param backfill Backfill
---@return integer? from Nil if a timetable is missing.
---@return integer? to
---@return string? member If the window is to be redone.
function cursors.peek(tx, group, backfill)
  if backfill.redo == 0 then return cursors.at_cursor(tx, group, backfill) end
  local member = entries.next_to_redo(group, backfill.position)
  local entry = entries.parse(member)
  return entry.window_start, entry.window_end, member
end

--- The end of the next window, or less where that would take a timetable.
---@param tx Transaction
---@param group Group
---@param backfill Backfill
---@return integer
function cursors.earliest_end(tx, group, backfill)
  if backfill.redo == 0 and not backfill.every then return backfill.cursor + 1 end
  return (select(2, cursors.peek(tx, group, backfill)))
end

--- Moves past the window that `peek` gave.
---@param group Group
---@param backfill Backfill
function cursors.pass(group, backfill, from, to, member)
  backfill.reach = nil
  if member then
    call("ZREM", group.key .. ":redo", member)
    backfill.redo = backfill.redo - 1
  else
    backfill.cursor = group.head.reverse and from or to
    if backfill.cursor == backfill.stop then cursors.enter_range(group, backfill) end
  end
end

--- Whether one of the ranges that the cursor has not entered overlaps from..to.
---@param group Group
---@param backfill Backfill
local function has_range_within(group, backfill, from, to)
  local low = group.head.reverse and 0 or backfill.entered
  local high = low + backfill.ranges - backfill.entered
  while low < high do
    local middle = math.floor((low + high) / 2)
    local its_from, its_to = groups.range_at(groups.ranges(group, backfill, middle, 1), 0)
    if its_to <= from then
      low = middle + 1
    elseif its_from >= to then
      high = middle
    else
      return true
    end
  end
  return false
end

--- Whether the backfill has yet to finish a window within from..to.
---@param group Group
---@param backfill Backfill
function cursors.is_undecided(group, backfill, from, to)
  local cursor, stop = backfill.cursor, backfill.stop
  if cursor ~= stop and math.min(cursor, stop) < to and from < math.max(cursor, stop) then
    return true
  end
  for _, run in ipairs(backfill.open_runs) do
    if from < run.window_end and run.window_start < to then return true end
  end
  return backfill.redo > 0 and entries.has_within(group, ":redo", backfill.position, from, to)
    or has_range_within(group, backfill, from, to)
end

return cursors
