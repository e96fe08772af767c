--- What a worker's code declares. For each task, limit and rule, the declaration of the newest
--- running supervisor holds, and its worker is the *owner*. With none running, the last one stays.
--- A manifest's fields are subjects: a rule's id, or "task" or "limit", a tab and a name.
local agenda = require("runtime.agenda")
local limits = require("flow.limits")
local records = require("jobs.records")
local retention = require("jobs.retention")
local tasks = require("jobs.tasks")
local transaction = require("runtime.transaction")
local workers = require("workers.workers")

local call = redis.call
local manifests = {}

local WORKERS_PER_STEP = 10

---@param tx Transaction
---@param profile Profile
function manifests.key(tx, profile) return tx.keys.worker .. profile.id .. ":manifest" end

---@param worker Profile
---@param other Profile
local function is_newer(worker, other)
  if worker.supervisor == other.supervisor then return worker.joined_at >= other.joined_at end
  return worker.born_at >= other.born_at
end

--- Adds to the worker's manifest, and returns whether that is to hold.
---@param tx Transaction
---@param profile Profile
---@param owner_id? string|false
function manifests.add(tx, profile, subject, packed, owner_id)
  call("HSET", manifests.key(tx, profile), subject, packed)
  local owner = owner_id and workers.profile(tx, owner_id)
  return not owner or is_newer(profile, owner)
end

--- The newest running worker that declares the subject, and its declaration.
---@param tx Transaction
---@param subject string
---@return Profile?
---@return string packed
function manifests.newest(tx, subject)
  local profiles, newest = workers.profiles(tx), nil
  for _, profile in ipairs(profiles) do
    local is_candidate = not newest or is_newer(profile, newest)
    if is_candidate and call("HEXISTS", manifests.key(tx, profile), subject) == 1 then
      newest = profile
    end
  end
  transaction.spend(tx, #profiles / WORKERS_PER_STEP)
  return newest, newest and call("HGET", manifests.key(tx, newest), subject)
end

local NO_LIMIT = { "", "", 0, 0, 0 }

local adopters = {}

function adopters.limit(tx, _, packed)
  limits.declare(tx, records.parse_limit(cmsgpack.unpack(packed)))
end

local function adopt_as_own(tx, stored, own_name)
  local limit = records.parse_limit(stored or NO_LIMIT)
  if limit.name == own_name or call("HEXISTS", tx.keys.limits, own_name) == 1 then
    limit.name = own_name
    limits.declare(tx, limit)
  end
end

--- Jobs may still wait under the task's own limits after a deploy has removed or named them. They
--- get the numbers that the task has now, if any. Of two, the shared one is "all:" and its name.
function adopters.task(tx, name, packed)
  tasks.set(tx, name, packed)
  local stored = cmsgpack.unpack(packed).limit
  local per = stored and records.parse_limit(stored).per
  adopt_as_own(tx, per or stored, "task:" .. name)
  adopt_as_own(tx, per and stored, "all:task:" .. name)
end

local function adopt(tx, profile, subject, packed)
  local kind, name = string.match(subject, "^([^\t]*)\t(.*)$")
  call("HSET", tx.keys.owners, subject, profile.id)
  adopters[kind](tx, name, packed)
end

local function declare(tx, profile, subject, packed)
  if manifests.add(tx, profile, subject, packed, call("HGET", tx.keys.owners, subject)) then
    adopt(tx, profile, subject, packed)
  end
end

--- A limit that tasks share by name has an owner of its own.
---@param tx Transaction
---@param profile Profile
---@param task {limit?: table}
function manifests.declare_task(tx, profile, name, task)
  call("SADD", tx.keys.worker .. profile.id .. ":tasks", name)
  declare(tx, profile, "task\t" .. name, cmsgpack.pack(task))
  for _, stored in ipairs({ task.limit, task.limit and records.parse_limit(task.limit).per }) do
    local limit_name = records.parse_limit(stored).name
    if limit_name ~= "task:" .. name and limit_name ~= "all:task:" .. name then
      declare(tx, profile, "limit\t" .. limit_name, cmsgpack.pack(stored))
    end
  end
end

---@param subject string
function manifests.is_rule(subject) return not string.find(subject, "\t", 1, true) end

---@param tx Transaction
---@param item string
---@param elect_at integer
function manifests.call_election(tx, item, elect_at)
  if elect_at > tx.now then
    agenda.schedule(tx, item, elect_at)
  else
    agenda.soon(tx, item)
  end
end

--- For a task or limit of a worker that has been removed.
---@param tx Transaction
function manifests.retract(tx, worker_id, subject, elect_at)
  if call("HGET", tx.keys.owners, subject) == worker_id then
    manifests.call_election(tx, agenda.item("election", subject), elect_at)
  end
end

--- The handler of a task or limit whose owner has gone.
---@type Handler
function manifests.elect(tx, subject)
  local profile, packed = manifests.newest(tx, subject)
  if profile then return adopt(tx, profile, subject, packed) end
  call("HDEL", tx.keys.owners, subject)
end

local RETENTION = agenda.item("retention", "all")
local RETENTION_FALLS_AFTER = 10 * 60 * 1000 -- so that it outlasts a restart of its worker

local function is_below(retention_of_some, held)
  for name, value in pairs(held) do
    if (retention_of_some[name] or value) < value then return true end
  end
  return false
end

--- Trimming cannot be undone, so of each allowance the most that any running worker gives holds.
--- It falls only at an election.
---@param tx Transaction
---@param profile Profile
function manifests.declare_retention(tx, profile)
  local held = retention.get(tx) or {}
  if not is_below(profile.retention, held) then tx.summary.retention_falls_at = nil end
  for name, value in pairs(profile.retention) do
    held[name] = math.max(value, held[name] or 0)
  end
  retention.set(tx, held)
  agenda.soon(tx, RETENTION)
end

---@param tx Transaction
function manifests.retract_retention(tx) agenda.soon(tx, RETENTION) end

---@type Handler
function manifests.elect_retention(tx)
  local profiles, most = workers.profiles(tx), {}
  for _, profile in ipairs(profiles) do
    -- A worker of format 1 has none, and what it set holds until it is gone.
    for name, value in pairs(profile.retention or retention.get(tx) or {}) do
      most[name] = math.max(value, most[name] or 0)
    end
  end
  transaction.spend(tx, #profiles / WORKERS_PER_STEP)
  local falls_at = tx.summary.retention_falls_at or tx.now + RETENTION_FALLS_AFTER
  local is_early = falls_at > tx.now and is_below(most, retention.get(tx) or {})
  tx.summary.retention_falls_at = is_early and falls_at or nil
  if next(most) and not is_early then retention.set(tx, most) end
  return tx.summary.retention_falls_at
end

return manifests
