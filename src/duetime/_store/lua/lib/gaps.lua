-- The spans of a rule that live runs should have covered, and no successful run has. They never
-- overlap. A gap is packed as its start, end and reason.
local gaps = {}
local GAPS_KEPT = 1000

local function put(key, from, to, reason)
  call("ZADD", key, to, cmsgpack.pack(from, to, reason))
end

-- The first gap that ends after `at`: its member, start, end and reason.
local function first_after(key, at)
  local gap = call("ZRANGEBYSCORE", key, string.format("(%d", at), "+inf", "LIMIT", "0", "1")[1]
  if gap then return gap, cmsgpack.unpack(gap) end
end

-- Returns whether it cut anything.
local function cut(key, from, to)
  local has_cut = false
  while true do
    local gap, gap_from, gap_to, reason = first_after(key, from)
    if not gap or gap_from >= to then return has_cut end
    call("ZREM", key, gap)
    if gap_from < from then put(key, gap_from, from, reason) end
    if gap_to > to then put(key, to, gap_to, reason) end
    has_cut = true
  end
end

local function tidy(rule_id, key)
  local count = call("ZCARD", key)
  if count > GAPS_KEPT then
    local oldest = call("ZPOPMIN", key, 2)
    local from, _, first_reason = cmsgpack.unpack(oldest[1])
    local _, to, second_reason = cmsgpack.unpack(oldest[3])
    put(key, from, to, first_reason == "paused" and second_reason or first_reason)
  end
  call(count > 0 and "SADD" or "SREM", keys.gapped_rules, rule_id)
end

function gaps.cover(rule_id, from, to)
  local key = keys.gaps .. rule_id
  if cut(key, from, to) then tidy(rule_id, key) end
end

function gaps.add(rule_id, from, to, reason)
  local key = keys.gaps .. rule_id
  cut(key, from, to)
  for _, at in ipairs({ from - 1, to }) do
    local gap, gap_from, gap_to, gap_reason = first_after(key, at)
    if gap and gap_reason == reason and (gap_to == from or gap_from == to) then
      call("ZREM", key, gap)
      from, to = math.min(from, gap_from), math.max(to, gap_to)
    end
  end
  put(key, from, to, reason)
  tidy(rule_id, key)
end

-- The reason of a gap within this span, if there is one.
function gaps.reason_within(rule_id, from, to)
  local gap, gap_from, _, reason = first_after(keys.gaps .. rule_id, from)
  return gap and gap_from < to and reason
end

return gaps
