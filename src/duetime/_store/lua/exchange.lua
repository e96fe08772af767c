-- exchange: records what a worker has done, promotes due jobs and claims new ones
-- ARGV     1 [worker id, exchange number, free slots, room for backfill runs, room for aged jobs,
--          completed ids, other outcomes, statistics]; then the result of each completed job
-- Returns  a packed reply (see ExchangeReply), or with nothing changed "lease_lost", or
--          "out_of_step" if the server has lost earlier exchanges
-- flags: allow-oom
local worker_id, number, free, backfill_room, aged_room, completed, others, tallies =
  unpack(cmsgpack.unpack(ARGV[1]))

local worker = lib.workers.load(worker_id)
if not worker or number < worker.exchange then return "lease_lost" end
if number > worker.exchange + 1 then return "out_of_step" end

local batch = lib.batch
batch.worker = worker
local live_left, backfill_left, has_suspects, wait_us = true, true, false, 0

if number == worker.exchange then
  -- A repeat after a lost reply: the same claims again, and nothing changes.
  local ids, aged = cmsgpack.unpack(call("HGET", worker.key, "last_claims"))
  batch.add(ids)
  batch.aged = aged
else
  local kept = {}
  lib.lanes.keep_in_hand()
  for _, outcome in ipairs(others) do
    if lib.outcomes.settle(worker, outcome) then kept[#kept + 1] = outcome[1] end
  end
  if #completed > 0 then lib.outcomes.complete(worker, completed, 1) end
  for queue, tally in pairs(tallies or {}) do
    lib.stats.add(queue, tally)
  end
  batch.add(kept)

  lib.producer.produce()
  local room = { free = free, backfill = backfill_room, aged = aged_room }
  live_left, backfill_left, has_suspects = lib.claiming.claim(worker, room)
  lib.lanes.put_down()
  call(
    "HSET", worker.key,
    "exchange", string.format("%d", number),
    "passed_over", string.format("%d", worker.passed_over),
    "last_claims", cmsgpack.pack(batch.ids, batch.aged)
  )
  local has_chores = is_upkeep_due(#batch.ids > 0) and lib.upkeep.run(worker_id)
  commit()
  wait_us = has_chores and 0 or lib.producer.wait_us(worker_id)
end

local cancels = call("SMEMBERS", worker.key .. ":cancels")
local wanted_pages = call("SRANDMEMBER", keys.wanted_pages, "50")
return "\156" -- an array of twelve
  .. cmsgpack.pack(now_us, wait_us, live_left, backfill_left, has_suspects, cancels, wanted_pages)
  .. batch.pack()
