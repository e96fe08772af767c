--- Jobs that run one at a time, in the order in which they came. Those of one value of a task's
--- `ordered_by` are a *sequence*. Each but the first is blocked, and costs nothing until its turn.
local agenda = require("runtime.agenda")
local errors = require("runtime.errors")
local location = require("jobs.location")
local records = require("jobs.records")

local call = redis.call
local order = {}

--- The caller adds or moves the job. It never goes before the first, which may be running.
---@param tx Transaction
---@param job Job
---@param place? number By default, that of its id.
function order.join(tx, job, place)
  if not job.order then return end
  local key = tx.keys.order .. job.order
  local first, its_place = unpack(call("ZRANGE", key, "0", "0", "WITHSCORES"))
  place = math.max(place or tonumber(job.id, 16), first and its_place + 1 or 0)
  call("ZADD", key, string.format("%d", place), job.id)
  if first then location.add_blocker(job, "order") end
end

local function unblock(tx, id, record, state)
  local job = records.parse(id, record, state)
  if location.has_blocker(job, "order") then location.remove_blocker(tx, job, "order") end
end

--- Lets the first job of each sequence go on.
---@param tx Transaction
---@param sequences string[]
function order.pass_turns(tx, sequences)
  local ids, whose, key = {}, {}, tx.keys.order
  for _, sequence in ipairs(sequences) do
    local id = call("ZRANGE", key .. sequence, "0", "0")[1]
    if id and not whose[id] then
      ids[#ids + 1], whose[id] = id, sequence
    end
  end
  if #ids == 0 then return end
  local found, states = records.read(tx, ids)
  for at, id in ipairs(ids) do
    local is_done, problem = errors.try(unblock, tx, id, found[at], states[at])
    if not is_done then agenda.set_aside(tx, agenda.item("order", whose[id]), problem) end
  end
end

--- For a job that has ended, or that the caller is about to move.
---@param tx Transaction
---@param job Job
function order.leave(tx, job)
  if not job.order then return end
  call("ZREM", tx.keys.order .. job.order, job.id)
  if location.has_blocker(job, "order") then
    location.drop_blocker(job, "order")
  elseif tx.turns_to_pass then
    table.insert(tx.turns_to_pass, job.order)
  else
    order.pass_turns(tx, { job.order })
  end
end

return order
