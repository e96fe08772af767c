-- Taking from a lane's stream. Its consumer group is the cursor that all workers share. Claims are
-- recorded with each worker, so the group keeps no pending list, and what is read is trimmed.
local streams = {}
local lanes = lib.lanes
local GROUP = "executors"

local function read(lane, count)
  local command = { "XREADGROUP", "GROUP", GROUP, "any", "COUNT", count, "NOACK", "STREAMS", lane.ready, ">" }
  local reply = redis.pcall(unpack(command))
  if reply and reply.err then -- the lane's first read
    call("XGROUP", "CREATE", lane.ready, GROUP, "0")
    reply = call(unpack(command))
  end
  local entries, ids = reply and reply[1][2] or {}, {}
  for i = 1, #entries do
    ids[i] = entries[i][2][2]
  end
  return ids
end

local function skip_void(lane, ids)
  local void = keys.void .. lane.name
  if #ids == 0 or call("EXISTS", void) == 0 then return ids end
  local kept = {}
  for _, id in ipairs(ids) do
    if call("HEXISTS", void, id) == 1 then lanes.mark_void(lane, id, -1) else kept[#kept + 1] = id end
  end
  return kept
end

-- Removes up to `count` ids from the head of a lane, and sets `lane.is_drained`.
function streams.take(lane, count)
  local in_hand = lane.in_hand
  local length = in_hand and #in_hand or call("XLEN", lane.ready)
  if length <= count and lanes.is_overdue(lane) then
    length = length + lib.producer.promote_lane(lane, count + 1)
  end
  if in_hand then
    lane.in_hand, lane.is_drained = { unpack(in_hand, count + 1) }, length <= count
    return skip_void(lane, { unpack(in_hand, 1, math.min(count, length)) })
  end

  local ids = length > 0 and read(lane, string.format("%d", count)) or {}
  local left = #ids < count and 0 or length - #ids
  if length > 0 then call("XTRIM", lane.ready, "MAXLEN", string.format("%d", left)) end
  lane.is_drained = left == 0
  if lane.is_drained then lanes.unlist(lane) end
  return skip_void(lane, ids)
end

return streams
