-- Workers and their claims. A job is running while it stands in a worker's ":claims" hash, and
-- only that worker can report on it.
local workers = {}
local CHUNK = 1000 -- `unpack` fails near 8,000 values

function workers.load(id)
  local key = keys.worker .. id
  local stored = call("HMGET", key, "profile", "exchange", "passed_over", "joined_at", "born_at")
  if not stored[1] then return nil end
  local worker = cmsgpack.unpack(stored[1])
  worker.id, worker.key, worker.claims = id, key, key .. ":claims"
  worker.exchange, worker.passed_over = tonumber(stored[2]), tonumber(stored[3]) or 0
  worker.joined_at, worker.born_at = tonumber(stored[4]), tonumber(stored[5])
  return worker
end

function workers.all()
  local found = {}
  for _, id in ipairs(call("ZRANGE", keys.leases, 0, -1)) do
    found[#found + 1] = workers.load(id)
  end
  return found
end

function workers.keys()
  local found = call("ZRANGE", keys.leases, 0, -1)
  for i, id in ipairs(found) do
    found[i] = keys.worker .. id
  end
  return found
end

-- For work on the agenda, which a worker of any queue can do.
function workers.ring_any()
  local id = call("ZRANGE", keys.leases, -1, -1)[1]
  if id then lib.lanes.ring(keys.worker .. id .. ":bell") end
end

function workers.serves(worker, queue)
  for _, name in ipairs(worker.queues or {}) do
    if name == queue then return true end
  end
  return not worker.queues
end

function workers.knows(worker_key, task)
  return call("SISMEMBER", worker_key .. ":tasks", task) == 1
end

function workers.pack_claim(queue)
  return cmsgpack.pack(now, queue)
end

-- Returns when the job started, and its queue.
workers.parse_claim = cmsgpack.unpack

-- Returns a table from each of `ids` that is running to {worker = its key, started = when}.
function workers.find_claims(ids)
  local found = {}
  for _, key in ipairs(#ids > 0 and workers.keys() or {}) do
    for from = 1, #ids, CHUNK do
      local to = math.min(from + CHUNK - 1, #ids)
      for i, claim in ipairs(call("HMGET", key .. ":claims", unpack(ids, from, to))) do
        if claim then found[ids[from + i - 1]] = { worker = key, started = workers.parse_claim(claim) } end
      end
    end
  end
  return found
end

-- The claim on a job has been removed. Without `claim`, the job had not started.
function workers.take_back(worker, job, claim)
  if claim then job.started = workers.parse_claim(claim) end
  if job.history.cancelled then call("SREM", worker.key .. ":cancels", job.id) end
  if lib.jobs.limit_of(job) then lib.limits.give_back(job) end
end

return workers
