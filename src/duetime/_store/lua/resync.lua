-- resync: the server has lost some of a worker's exchanges, as in a failover. This brings its
-- claims in line with the jobs that the worker has, so that they need not run again. Of those
-- whose claim was lost, it gives up the limited and the blocked.
-- ARGV     1 worker id, 2 the number of the exchange that it will send next, 3 [job ids]
-- Returns  [the ids that it must give up]
-- flags: allow-oom
local jobs, workers = lib.jobs, lib.workers
local worker, ids = workers.load(ARGV[1]), cmsgpack.unpack(ARGV[3])
if not worker then return ids end
if worker.exchange >= tonumber(ARGV[2]) then return {} end -- a late copy

local is_held, revoked = {}, {}
local claims = workers.find_claims(ids)
for _, id in ipairs(ids) do
  local job = not claims[id] and jobs.load(id)
  local is_free = job and job.status == "open" and not (job.history.blockers or jobs.limit_of(job))
  if is_free then
    lib.placing.withdraw(job)
    call("HSET", worker.claims, id, workers.pack_claim(job.queue))
  end
  is_held[id] = is_free or (claims[id] and claims[id].worker == worker.key)
  if not is_held[id] then revoked[#revoked + 1] = id end
end

-- The reports on these are lost.
for _, id in ipairs(call("HKEYS", worker.claims)) do
  if not is_held[id] then lib.outcomes.settle(worker, { id, "release" }) end
end
call("HSET", worker.key, "exchange", ARGV[2] - 1)
return commit(revoked)
