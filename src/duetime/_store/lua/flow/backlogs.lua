--- A backlog counts the jobs of one bucket in one lane. Its key is the bucket's, a tab, and its
--- *place* in that bucket's line, which is the lane's name.
--- Jobs that also have a limit for each value are a backlog of their own, whose place ends in a line
--- break. Each value has a backlog within that one, whose key goes on with its own bucket's.
local agenda = require("runtime.agenda")
local batches = require("runtime.batches")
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

--- Without the names of its fields, as a bucket is.
---@param b Backlog
function backlogs.pack(b)
  -- stylua: ignore
  return cmsgpack.pack(
    b.held, b.admitted, b.reserved, b.reserved_until, b.is_served, b.is_in_line, b.due_at, b.limit
  )
end

---@return Backlog
local function from_fields(key, held, admitted, reserved, reserved_until, is_served, ...)
  local is_in_line, due_at, limit = ...
  return {
    key = key,
    held = held or 0,
    admitted = admitted or 0,
    reserved = reserved or 0,
    reserved_until = reserved_until,
    is_served = is_served,
    is_in_line = is_in_line,
    due_at = due_at,
    limit = limit,
  }
end

local function pack_if_kept(backlog)
  return (backlog.held > 0 or backlog.admitted > 0) and backlogs.pack(backlog) or nil
end

local function save(tx, loaded) batches.save_hash(tx, tx.keys.backlogs, loaded, pack_if_kept) end

---@param tx Transaction
---@param key string
---@return Backlog
function backlogs.load(tx, key)
  local loaded = tx.caches.backlogs or transaction.cache(tx, "backlogs", save)
  if not loaded[key] then
    loaded[key] = from_fields(key, cmsgpack.unpack(call("HGET", tx.keys.backlogs, key) or ""))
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
