-- exchange: records what a worker has done, promotes due jobs and claims new ones
-- ARGV     1 [worker id, exchange number, free slots, room for backfill runs, room for aged jobs,
--          completed ids, other outcomes]; then the result of each completed job
-- Returns  a packed reply (see ExchangeReply), or "lease_lost" with none of the report applied
-- flags: allow-oom
-- include: outcomes upkeep claim
local worker_id, number, free, backfill_room, aged_room, completed, outcomes =
  unpack(cmsgpack.unpack(ARGV[1]))

local worker = load_worker(worker_id)
if not worker or number < worker.exchange then return "lease_lost" end
if number > worker.exchange + 1 then
  -- The server has lost writes, so its claims are no longer those that the worker holds.
  dismiss(worker, "lease", "the server lost track of worker " .. worker_id)
  ring_bells()
  return "lease_lost"
end

local batch = new_batch()
local live_left, backfill_left, has_suspects, wait_us = true, true, false, 0

if number == worker.exchange then
  -- A repeat after a lost reply: the same claims again, and nothing changes.
  add_to_batch(batch, cmsgpack.unpack(call("HGET", worker.key, "last_claims")))
else
  local has_chores = upkeep(worker_id)
  complete(worker, completed, 1)
  local kept = {}
  for _, outcome in ipairs(outcomes) do
    if settle(worker, outcome) then kept[#kept + 1] = outcome[1] end
  end
  add_to_batch(batch, kept)

  promote()
  local room = { free = free, backfill = backfill_room, aged = aged_room }
  live_left, backfill_left, has_suspects = claim(worker, room, batch)
  wait_us = has_chores and 0 or time_to_next_due()
  call(
    "HSET", worker.key,
    "exchange", number, "passed_over", worker.passed_over, "last_claims", cmsgpack.pack(batch.ids)
  )
  ring_bells()
end

local cancels = call("SMEMBERS", worker.key .. ":cancels")
return "\154" -- an array of ten
  .. cmsgpack.pack(wait_us, live_left, backfill_left, has_suspects)
  .. cmsgpack.pack(cancels, batch.damaged, batch.aged, batch.ids)
  .. struct.pack(">BI4", 0xdd, #batch.records) .. table.concat(batch.records)
  .. struct.pack(">BI4", 0xdf, #batch.states) .. table.concat(batch.states)
