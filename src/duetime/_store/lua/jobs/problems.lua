--- A job's failed attempts. When memory is short they are *compacted*: of a job's errors of one
--- type the last stays, and of a task's tracebacks with the same frames one.
local agenda = require("runtime.agenda")
local collections = require("runtime.collections")
local early = require("jobs.early")
local logs = require("jobs.logs")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local problems = {}

local MOST_KEPT = 50
local SCAN_BATCH, BYTES_PER_STEP = 20, 4000
local SHORT_MESSAGE = 200
local DROPPED = "(Dropped for memory: another job of this task has the same frames.)"
local COMPACTS_FOR = 60 * 1000 -- after memory was last short
local PASS = agenda.item("compaction", "all")

---@param job Job
local function is_repeated(tx, job, kind, traceback)
  local parts = { job.task, kind }
  for frame in string.gmatch(traceback, ' File "[^\n]*') do
    parts[#parts + 1] = frame
  end
  local digest = redis.sha1hex(table.concat(parts))
  local keeper = call("HGET", tx.keys.tracebacks, digest)
  if keeper and keeper ~= job.id and call("HEXISTS", tx.keys.errors, keeper) == 1 then
    return true
  end
  call("HSET", tx.keys.tracebacks, digest, job.id)
  return false
end

--- It is cut between characters.
local function shortened(message)
  if #message <= SHORT_MESSAGE then return message end
  return string.gsub(string.sub(message, 1, SHORT_MESSAGE), "[\192-\255][\128-\191]*$", "")
    .. " [...]"
end

---@param job Job
---@param all Problem[]
---@return Problem[]
local function compacted(tx, job, all)
  local last_of_kind, kept, dropped = {}, {}, 0
  for at, problem in ipairs(all) do
    last_of_kind[unpack(problem)] = at
  end
  for at, problem in ipairs(all) do
    local kind, message, traceback = unpack(problem)
    if last_of_kind[kind] ~= at then
      dropped = dropped + (traceback == DROPPED and 0 or 1)
    elseif #traceback > #DROPPED and is_repeated(tx, job, kind, traceback) then
      kept[#kept + 1], dropped = { kind, shortened(message), DROPPED }, dropped + 1
    else
      kept[#kept + 1] = problem
    end
  end
  if dropped > 0 then early.count(tx, "tracebacks", dropped) end
  return kept
end

--- The first problem and the newest ones are kept.
---@param tx Transaction
---@param job Job
---@param problem Problem
function problems.add(tx, job, problem)
  local stored = call("HGET", tx.keys.errors, job.id)
  local all = stored and cmsgpack.unpack(stored) or {}
  if #all >= MOST_KEPT then table.remove(all, 2) end
  all[#all + 1] = problem
  if tx.summary.compacts_until then all = compacted(tx, job, all) end
  call("HSET", tx.keys.errors, job.id, cmsgpack.pack(all))
  job.problem = problem
end

--- For when memory is short. Returns whether all that is stored has been compacted.
---@param tx Transaction
function problems.compact(tx)
  if not tx.summary.compacts_until then agenda.start_steps(tx, PASS, {}) end
  tx.summary.compacts_until = tx.now + COMPACTS_FOR
  return call("HEXISTS", tx.keys.cursors, PASS) == 0
end

--- For when it is not.
---@param tx Transaction
function problems.relax(tx)
  if (tx.summary.compacts_until or math.huge) <= tx.now and not agenda.due_at(tx, PASS) then
    tx.summary.compacts_until = nil
    call("UNLINK", tx.keys.tracebacks)
  end
end

local function compact_stored(tx, id, stored)
  local job = records.load(tx, id)
  local packed = job and cmsgpack.pack(compacted(tx, job, cmsgpack.unpack(stored)))
  if not job or packed == stored then return end
  call("HSET", tx.keys.errors, id, packed)
  if job.history.logged and call("SISMEMBER", tx.keys.overdue, id) == 0 then
    logs.resize(tx, job, job.location --[[@as Ended]], #packed - #stored)
    records.save_state(tx, job)
  end
end

--- The handler of the pass over what was stored before memory got short.
---@type Handler
function problems.compact_some(tx)
  return agenda.step(tx, PASS, function(cursor)
    local found, scan = collections.scan("HSCAN", tx.keys.errors, cursor.scan, SCAN_BATCH)
    for id, stored in collections.pairs(found) do
      compact_stored(tx, id, stored)
      transaction.spend(tx, 1 + #stored / BYTES_PER_STEP)
    end
    cursor.scan = scan
    return scan and tx.now
  end)
end

return problems
