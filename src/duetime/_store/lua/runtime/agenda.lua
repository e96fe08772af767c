--- Work that is for later, or too much for one script. Any worker or producer does what is due.
--- An item is a kind and a name. It stays stored until its handler says that it is done, and one
--- whose handler raises is set aside, reported and tried again later.
local collections = require("runtime.collections")
local errors = require("runtime.errors")
local faults = require("runtime.faults")
local transaction = require("runtime.transaction")
local wakeups = require("runtime.wakeups")

local call = redis.call
local agenda = {}

local DUE_BATCH, WAKE_BATCH = 100, 100

--- Returns when the item is due again, or nil if it is done. `tx.now` means as soon as possible.
---@alias Handler fun(tx: Transaction, name: string): integer?

--- By kind. main.lua fills it.
---@type table<string, Handler>
agenda.handlers = {}

---@param kind string
---@param name string
function agenda.item(kind, name) return kind .. "\t" .. name end

--- `queue` lists the items that this call is to work on. It is dirty once the agenda changes.
local function save(tx, queue)
  for at = queue.next or 1, #queue do
    call("ZADD", tx.keys.agenda, "LT", tx.now, queue[at])
  end
  local was_due_at, due_at = tx.summary.agenda_due_at, collections.first_score(tx.keys.agenda)
  tx.summary.agenda_due_at = due_at
  if due_at and due_at < (was_due_at or math.huge) and not queue.is_attended then
    wakeups.send_to_any_worker(tx)
  end
end

local function queue_of(tx) return transaction.cache(tx, "agenda", save) end

--- Has the item worked on before this call ends if the budget allows, and else by the next.
---@param tx Transaction
---@param item string
function agenda.soon(tx, item)
  local queue = queue_of(tx)
  if not queue[item] then
    queue[item], queue[#queue + 1] = true, item
  end
end

---@param tx Transaction
---@param item string
---@param due_at? integer Nil removes the item.
function agenda.schedule(tx, item, due_at)
  queue_of(tx)
  if due_at then
    call("ZADD", tx.keys.agenda, due_at, item)
  else
    call("ZREM", tx.keys.agenda, item)
  end
end

---@param tx Transaction
---@param item string
---@return number? due_at
function agenda.due_at(tx, item)
  local queue = tx.caches.agenda
  return queue and queue[item] and tx.now or tonumber(call("ZSCORE", tx.keys.agenda, item))
end

--- For work that failed outside the agenda, and that `item` can do again.
---@param tx Transaction
---@param item string
---@param problem string
function agenda.set_aside(tx, item, problem)
  agenda.schedule(tx, item, faults.report(tx, item, problem))
end

local function handle(tx, item)
  local kind, name = string.match(item, "^([^\t]*)\t(.*)$")
  return agenda.handlers[kind](tx, name)
end

--- Works on the items that were asked for, while the budget lasts.
---@param tx Transaction
function agenda.work(tx)
  local queue = tx.caches.agenda
  while queue and queue[queue.next or 1] and tx.steps_left > 0 do
    local item = queue[queue.next or 1]
    queue[item], queue.next = nil, (queue.next or 1) + 1
    transaction.spend(tx)
    local is_done, result = errors.try(handle, tx, item)
    if is_done then
      faults.clear(tx, item)
      agenda.schedule(tx, item, result)
      if result and result <= tx.now then agenda.soon(tx, item) end
    else
      agenda.set_aside(tx, item, result)
    end
  end
end

--- Whether a stored item was due when the agenda was last saved.
---@param tx Transaction
function agenda.is_due(tx) return (tx.summary.agenda_due_at or math.huge) <= tx.now end

--- Also works on the stored items that are due.
---@param tx Transaction
function agenda.work_on_due(tx)
  if agenda.is_due(tx) then
    queue_of(tx)
    for _, item in ipairs(collections.scored_up_to(tx.keys.agenda, tx.now, DUE_BATCH)) do
      agenda.soon(tx, item)
    end
  end
  if tx.caches.agenda then agenda.work(tx) end
end

--- The last work of a caller that comes back at `agenda_due_at`, so that no other need be woken.
---@param tx Transaction
function agenda.attend(tx)
  agenda.work(tx)
  if tx.caches.agenda then tx.caches.agenda.is_attended = true end
end

--- Works on the item now. If that does not finish it, the client asks for more with `work_on`.
---@param tx Transaction
---@param item string
---@return string? unfinished The item, if it is still due.
function agenda.work_on(tx, item)
  agenda.soon(tx, item)
  agenda.work(tx)
  return (agenda.due_at(tx, item) or math.huge) <= tx.now and item or nil
end

--- Starts an item that works in steps, or starts it afresh.
---@param tx Transaction
---@param item string
---@param cursor table What its first step gets.
function agenda.start_steps(tx, item, cursor)
  call("HSET", tx.keys.cursors, item, cmsgpack.pack(cursor))
  agenda.soon(tx, item)
end

--- The handler of such an item calls this. `step` moves the cursor, and returns as a handler does.
---@param tx Transaction
---@param item string
---@param step fun(cursor: table): integer?
---@return integer? due_at
function agenda.step(tx, item, step)
  local packed = call("HGET", tx.keys.cursors, item)
  if not packed then return nil end
  local cursor = cmsgpack.unpack(packed)
  local due_at = step(cursor)
  if due_at then
    call("HSET", tx.keys.cursors, item, cmsgpack.pack(cursor))
  else
    call("HDEL", tx.keys.cursors, item)
  end
  return due_at
end

--- `item` comes up when the event is announced.
---@param tx Transaction
---@param event string
---@param item string
function agenda.wait_for(tx, event, item) call("SADD", tx.keys.waiters .. event, item) end

---@param tx Transaction
---@param event string
function agenda.announce(tx, event)
  if call("EXISTS", tx.keys.waiters .. event) == 1 then
    agenda.soon(tx, agenda.item("event", event))
  end
end

--- The handler of an event that was announced.
---@type Handler
function agenda.resume_waiters(tx, event)
  local items = call("SPOP", tx.keys.waiters .. event, WAKE_BATCH)
  for _, item in ipairs(items) do
    agenda.soon(tx, item)
  end
  return #items == WAKE_BATCH and tx.now or nil
end

return agenda
