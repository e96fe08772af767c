--- Jobs that run one at a time, in the order in which they came. Those of one value of a task's
--- `ordered_by` are a *sequence*. Each but the first is blocked, and costs nothing until its turn.
local agenda = require("runtime.agenda")
local errors = require("runtime.errors")
local location = require("jobs.location")
local records = require("jobs.records")
local transaction = require("runtime.transaction")

local call = redis.call
local order = {}

--- The caller adds or moves the job. It goes before the first only if that waits for a job, which
--- may be this one.
---@param tx Transaction
---@param job Job
---@param place? number By default, that of its id.
function order.join(tx, job, place)
  if not job.order then return end
  local key = tx.keys.order .. job.order
  local first_id, first_place = unpack(call("ZRANGE", key, "0", "0", "WITHSCORES"))
  place = place or tonumber(job.id, 16)
  local first = first_id and place < tonumber(first_place) and records.load(tx, first_id)
  if first and (location.has_blocker(first, "job") or location.has_blocker(first, "key")) then
    if not location.has_blocker(first, "order") then location.add_blocker(first, "order") end
    records.save_state(tx, first)
  elseif first_id then
    place = math.max(place, first_place + 1)
    location.add_blocker(job, "order")
  end
  call("ZADD", key, string.format("%d", place), job.id)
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

--- Puts the job last. The caller moves it.
---@param tx Transaction
---@param job Job
function order.go_last(tx, job)
  if not job.order then return end
  order.leave(tx, job)
  order.join(tx, job, transaction.reserve_numbers(tx, 1))
end

return order
