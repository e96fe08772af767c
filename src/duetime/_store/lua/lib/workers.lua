-- Workers and their claims. A job is running while it stands in a worker's ":claims" hash, and
-- only that worker can report on it.
-- include: meta
local CHUNK = 1000 -- `unpack` fails near 8,000 values

local function load_worker(id)
  local key = keys.worker .. id
  local stored = call("HMGET", key, "profile", "exchange", "passed_over")
  if not stored[1] then return nil end
  local worker = cmsgpack.unpack(stored[1])
  worker.id, worker.key, worker.claims = id, key, key .. ":claims"
  worker.exchange, worker.passed_over = tonumber(stored[2]), tonumber(stored[3]) or 0
  return worker
end

local function pack_claim(queue)
  return cmsgpack.pack(now, queue)
end

local function claim_start(claim)
  return (cmsgpack.unpack(claim))
end

-- Returns a table from each of `ids` that is running to {worker = its key, started = when}.
local function find_claims(ids)
  local found = {}
  for _, worker_id in ipairs(call("ZRANGE", keys.leases, 0, -1)) do
    local key = keys.worker .. worker_id
    for from = 1, #ids, CHUNK do
      local to = math.min(from + CHUNK - 1, #ids)
      for i, claim in ipairs(call("HMGET", key .. ":claims", unpack(ids, from, to))) do
        if claim then found[ids[from + i - 1]] = { worker = key, started = claim_start(claim) } end
      end
    end
  end
  return found
end
