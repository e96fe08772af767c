--- A job's failed attempts. When memory is short they are *compacted*: of a job's errors of one
--- type the last stays, and its traceback's frames are stored once for all jobs that have them.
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
local SHARED = "\0frames " -- and their digest, in place of a traceback
local MOST_SHARED = 1000
local COMPACTS_FOR = 60 * 1000 -- after memory was last short
local PASS = agenda.item("compaction", "all")

local function is_shared(traceback) return string.sub(traceback, 1, #SHARED) == SHARED end

--- Returns what is to stand for the traceback, unless too many others are stored.
---@return string?
local function share(tx, traceback)
  local lines = {}
  for line in string.gmatch(traceback, "\n  [^\n]*") do
    lines[#lines + 1] = line
  end
  local frames = table.concat(lines)
  local digest = string.sub(redis.sha1hex(frames), 1, 16)
  if call("HEXISTS", tx.keys.tracebacks, digest) == 0 then
    if call("HLEN", tx.keys.tracebacks) >= MOST_SHARED then return nil end
    call("HSET", tx.keys.tracebacks, digest, frames)
  end
  return SHARED .. digest
end

--- It is cut between characters.
local function shortened(message)
  if #message <= SHORT_MESSAGE then return message end
  return string.gsub(string.sub(message, 1, SHORT_MESSAGE), "[\192-\255][\128-\191]*$", "")
    .. " [...]"
end

---@param all Problem[]
---@return Problem[]
local function compacted(tx, all)
  local last_of_kind, kept, dropped = {}, {}, 0
  for at, problem in ipairs(all) do
    last_of_kind[unpack(problem)] = at
  end
  for at, problem in ipairs(all) do
    local kind, message, traceback = unpack(problem)
    local is_last = last_of_kind[kind] == at
    local shared = is_last and #traceback > SHORT_MESSAGE and share(tx, traceback)
    if is_last then kept[#kept + 1] = shared and { kind, shortened(message), shared } or problem end
    if shared or not (is_last or is_shared(traceback)) then dropped = dropped + 1 end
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
  if tx.summary.compacts_until then all = compacted(tx, all) end
  call("HSET", tx.keys.errors, job.id, cmsgpack.pack(all))
  job.problem = problem
end

--- The job's problems, packed.
---@param tx Transaction
---@param id string
---@return string|false
function problems.read(tx, id)
  local stored = call("HGET", tx.keys.errors, id)
  if not (stored and string.find(stored, SHARED, 1, true)) then return stored end
  local all = cmsgpack.unpack(stored)
  for at, problem in ipairs(all) do
    local kind, message, traceback = unpack(problem)
    if is_shared(traceback) then
      local frames = call("HGET", tx.keys.tracebacks, string.sub(traceback, #SHARED + 1)) or ""
      all[at] = {
        kind,
        message,
        "Traceback (shortened for memory):" .. frames .. "\n" .. kind .. ": " .. message,
      }
    end
  end
  return cmsgpack.pack(all)
end

--- For when memory is short. Returns whether all that is stored has been compacted.
---@param tx Transaction
function problems.compact(tx)
  if not tx.summary.compacts_until then agenda.start_steps(tx, PASS, {}) end
  tx.summary.compacts_until = tx.now + COMPACTS_FOR
  return call("HEXISTS", tx.keys.cursors, PASS) == 0
end

--- For when it is not. Shared frames go once no job has any error.
---@param tx Transaction
function problems.relax(tx)
  if (tx.summary.compacts_until or math.huge) <= tx.now and not agenda.due_at(tx, PASS) then
    tx.summary.compacts_until = nil
  end
  if call("EXISTS", tx.keys.errors) == 0 then call("UNLINK", tx.keys.tracebacks) end
end

local function compact_stored(tx, id, stored)
  local job = records.load(tx, id)
  local packed = job and cmsgpack.pack(compacted(tx, cmsgpack.unpack(stored)))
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
