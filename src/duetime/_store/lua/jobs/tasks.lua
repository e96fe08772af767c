--- What the newest worker that knows a task has declared about it.
local transaction = require("runtime.transaction")

local call = redis.call
local tasks = {}

---@class TaskDeclaration _store/stored.py has all its fields.
---@field limit? table
---@field on_failure? Route
---@field names? string[] Its own, and then its aliases.
---@field hidden? table Where it takes secrets.

---@param tx Transaction
---@param name string
---@return TaskDeclaration|false
function tasks.get(tx, name)
  local known = transaction.cache(tx, "tasks")
  if known[name] == nil then
    local packed = call("HGET", tx.keys.tasks, name)
    known[name] = packed and cmsgpack.unpack(packed)
  end
  return known[name]
end

---@param tx Transaction
---@param name string
---@param packed string
function tasks.set(tx, name, packed)
  call("HSET", tx.keys.tasks, name, packed)
  transaction.cache(tx, "tasks")[name] = nil
end

--- All names of the task that has this one. Its present name is the first.
---@param tx Transaction
---@param name string
---@return string[]
function tasks.names(tx, name)
  local declared = tasks.get(tx, name)
  -- The declaration of an alias stays after its task has dropped it.
  local present = declared and declared.names and tasks.get(tx, (unpack(declared.names)))
  local names = present and present.names or {}
  for _, each in ipairs(names) do
    if each == name then return names end
  end
  return { name }
end

---@param tx Transaction
---@param name string
---@return string
function tasks.present_name(tx, name) return (unpack(tasks.names(tx, name))) end

return tasks
