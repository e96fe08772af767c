-- leave: removes a worker, and returns its jobs to their queues
-- ARGV     1 worker id, 2 [the outcomes of its stuck jobs, the problem if its process crashed]
-- Returns  "left", also when it had left before
-- flags: allow-oom
local worker = lib.workers.load(ARGV[1])
local stuck, problem = unpack(cmsgpack.unpack(ARGV[2]), 1, 2)
if worker then
  for _, outcome in ipairs(stuck) do
    lib.outcomes.settle(worker, outcome)
  end
  lib.recovery.dismiss(worker, problem)
end
return commit("left")
