-- leave: removes a worker, and returns its jobs to their queues
-- ARGV     1 worker id, 2 how its process crashed, or "" if it left in good order
-- Returns  "left", also when it had left before
-- flags: allow-oom
-- include: recover
local worker = load_worker(ARGV[1])
if worker then dismiss(worker, ARGV[2] ~= "" and "crash", ARGV[2]) end
ring_bells()
return "left"
