--- A job's signals, until it receives them. Those of one name are numbered in the order they came.
local steps = require("jobs.steps")

local call = redis.call
local signals = {}

local MOST_WAITING, MOST_BYTES = 1000, 2 ^ 20 -- _store/steps.py tells users of both

--- Returns whether there was room. The caller saves the job's state.
---@param tx Transaction
---@param job Job
---@param name string
---@param value string Packed.
function signals.add(tx, job, name, value)
  local key = tx.keys.signals .. job.id
  local count, bytes = unpack(call("HMGET", key, "count", "bytes"))
  count, bytes = (count or 0) + 1, (bytes or 0) + #value
  if count > MOST_WAITING or bytes > MOST_BYTES then return false end
  local number = call("HINCRBY", key, "sent\t" .. name, 1)
  call("HSET", key, "count", count, "bytes", bytes, number .. "\t" .. name, value)
  steps.resize(tx, job, #value)
  return true
end

--- Removes the job's oldest signal of this name, and returns its packed value.
---@param tx Transaction
---@param job Job
---@param name string
---@return string?
function signals.take(tx, job, name)
  local key = tx.keys.signals .. job.id
  local sent, taken, count, bytes =
    unpack(call("HMGET", key, "sent\t" .. name, "taken\t" .. name, "count", "bytes"))
  local number = (taken or 0) + 1
  if number > tonumber(sent or 0) then return nil end
  local field = number .. "\t" .. name
  local value = call("HGET", key, field)
  call("HDEL", key, field)
  call("HSET", key, "taken\t" .. name, number, "count", count - 1, "bytes", bytes - #value)
  steps.resize(tx, job, -#value)
  return value
end

return signals
