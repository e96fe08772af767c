-- claim: ready -> running
local claiming = {}
local lanes, ranking, batch = lib.lanes, lib.ranking, lib.batch
local CLAIMS_PER_AGED = 15 -- after so many have passed a lane over, one goes to it
local LANES_PER_ROUND = 8 -- equal lanes share a claim; more would make their batches tiny

local function room_for(lane, room)
  if lane.is_drained then return 0 end
  return lane.is_backfill and math.min(room.free, room.backfill) or room.free
end

-- Returns how many jobs it claimed.
local function claim_from(worker, lane, count, room)
  local before = #batch.ids
  batch.add(lib.streams.take(lane, count), lane)
  local claimed = #batch.ids - before
  if claimed > 0 then
    local fields, claim, ids = {}, lib.workers.pack_claim(lane.queue), batch.ids
    for i = 1, claimed do
      fields[2 * i - 1], fields[2 * i] = ids[before + i], claim
    end
    call("HSET", worker.claims, unpack(fields))
  end
  -- Skipped entries use up room too, which bounds the script; the worker is told to come again.
  local used = lane.is_drained and claimed or count
  room.free = room.free - used
  if lane.is_backfill then room.backfill = room.backfill - used end
  lane.was_served = true
  if room.is_contested and not (lane.is_drained or lane.in_hand) then lanes.take_turn(lane) end
  return claimed
end

-- Serves view[from..to], which have one priority, in turns.
local function claim_from_equals(worker, view, from, to, room)
  local share = math.ceil(room.free / math.min(to - from + 1, LANES_PER_ROUND))
  repeat
    local served = false
    for i = from, to do
      local count = math.min(share, room_for(view[i], room))
      if count > 0 then
        claim_from(worker, view[i], count, room)
        served = true
      end
    end
  until not served
end

local function claim_aged(worker, view, has_others, room)
  local lane = ranking.longest_passed_over(worker, view, has_others, room.backfill > 0)
  if lane then
    local earned = math.floor(worker.passed_over / CLAIMS_PER_AGED)
    local claimed = claim_from(worker, lane, math.min(earned, room.aged, room_for(lane, room)), room)
    batch.aged = { unpack(batch.ids, #batch.ids - claimed + 1) }
  end
  worker.passed_over = lane and worker.passed_over % CLAIMS_PER_AGED or 0
end

-- `room` has the worker's `free` slots, and how many of them may go to `backfill` runs and to
-- `aged` jobs. Returns whether live jobs are left, whether backfill runs are, and whether suspects.
function claiming.claim(worker, room)
  local view, has_others, has_suspects = ranking.in_view(worker)
  room.is_contested = #view > 1 or worker.queues
  if #view > 1 and room.free > 0 and room.aged > 0 and worker.passed_over >= CLAIMS_PER_AGED then
    claim_aged(worker, view, has_others, room)
  end

  local before, from = #batch.ids, 1
  for to = 1, #view do
    if to == #view or view[to + 1].priority ~= view[from].priority then
      claim_from_equals(worker, view, from, to, room)
      from = to + 1
    end
  end

  local last = view[#view]
  local live_left = has_others and not last.is_backfill
  local backfill_left, passed_any = has_others and last.is_backfill, has_others
  for _, lane in ipairs(view) do
    if not lane.is_drained then
      if lane.is_backfill then backfill_left = true else live_left = true end
      passed_any = passed_any or lane.priority < view[1].priority
      -- A worker that leaves jobs behind passes the ring on.
      if not lane.task then lanes.wake(lane) end
    end
  end
  worker.passed_over = passed_any and worker.passed_over + #batch.ids - before or 0
  return live_left, backfill_left, has_suspects
end

return claiming
