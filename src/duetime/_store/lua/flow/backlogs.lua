--- A backlog counts the jobs of one bucket in one lane. Its key is the bucket's, a tab, and its
--- *place* in that bucket's line, which is the lane's name.
--- Jobs that also have a limit for each value are a backlog of their own, whose place ends in a line
--- break. Each value has a backlog within that one, whose key goes on with its own bucket's.
local agenda = require("runtime.agenda")
local transaction = require("runtime.transaction")

local call = redis.call
local backlogs = {}

---@class Backlog
---@field key string
---@field held integer
---@field admitted integer
---@field reserved integer Of the admitted. It counts while `reserved_until` equals the bucket's.
---@field reserved_until? integer
---@field is_served? boolean A worker has come to its lane, and has let no reservation lapse since.
---@field is_in_line? boolean
---@field limit? table Of a value's backlog: the limit of that value.
---@field due_at? integer When its first held job is due, if the agenda has that.

local function save(tx, loaded)
  for key, backlog in pairs(loaded) do
    if backlog.held > 0 or backlog.admitted > 0 then
      backlog.key = nil
      call("HSET", tx.keys.backlogs, key, cmsgpack.pack(backlog))
    else
      call("HDEL", tx.keys.backlogs, key)
    end
  end
end

---@param tx Transaction
---@param key string
---@return Backlog
function backlogs.load(tx, key)
  local loaded = tx.caches.backlogs or transaction.cache(tx, "backlogs", save)
  if not loaded[key] then
    local packed = call("HGET", tx.keys.backlogs, key)
    loaded[key] = packed and cmsgpack.unpack(packed) or { held = 0, admitted = 0, reserved = 0 }
    loaded[key].key = key
  end
  return loaded[key]
end

--- Has the backlog come up at `due_at`. Nil calls that off.
---@param tx Transaction
---@param backlog Backlog
function backlogs.set_timer(tx, backlog, due_at)
  if due_at ~= backlog.due_at then
    backlog.due_at = due_at
    agenda.schedule(tx, agenda.item("backlog", backlog.key), due_at)
  end
end

return backlogs
