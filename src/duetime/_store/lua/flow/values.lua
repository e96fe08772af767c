--- Jobs with two limits: one that all share, and one for each value of a parameter. They are held
--- by value, and the values take turns at what the shared limit admits.
--- A value has a turn only while its own limit has room and its first job is due.
local agenda = require("runtime.agenda")
local backlogs = require("flow.backlogs")
local buckets = require("flow.buckets")
local collections = require("runtime.collections")
local records = require("jobs.records")
local transaction = require("runtime.transaction")
local turns = require("runtime.turns")

local call = redis.call
local values = {}

local VALUES_AT_ONCE, LONG_TURN = 100, 8
local NAME, VALUE = 1, 2 -- in a stored limit

--- The bucket of a value.
---@param tx Transaction
---@param stored table Its limit.
---@return Bucket
function values.bucket(tx, stored)
  local key, loaded = stored[NAME] .. "\t" .. stored[VALUE], tx.caches.buckets
  return loaded and loaded[key] or buckets.load(tx, key, records.parse_limit(stored)) --[[@as Bucket]]
end

--- The backlog of the job's value, within that of its lane.
---@param tx Transaction
---@param within Backlog
---@param job Job
---@return Backlog
function values.backlog(tx, within, job)
  local per = job.limit.per --[[@as table]]
  local backlog = backlogs.load(tx, within.key .. per[NAME] .. "\t" .. per[VALUE])
  backlog.limit = per
  return backlog
end

local function permit_event(bucket) return "permit\t" .. bucket.key end

--- When the value can next have a turn. Nil if something else brings it back: a permit that is
--- given back, or the claim of a job that it has had admitted.
---@param backlog Backlog
---@return number?
local function next_turn(tx, backlog)
  if backlog.held == 0 then return nil end
  local bucket = values.bucket(tx, backlog.limit)
  local room, is_by_rate = buckets.room(tx, bucket)
  if room - backlog.admitted >= 1 then
    return collections.first_score(tx.keys.held .. backlog.key)
  end
  if room >= 1 then return nil end
  if is_by_rate then return buckets.forget_old_starts(tx, bucket) end
  bucket.is_awaited = true
  agenda.wait_for(tx, permit_event(bucket), agenda.item("backlog", backlog.key))
end

--- For a value whose jobs or permits have changed. Returns whether it has a turn.
---@param tx Transaction
---@param within Backlog
---@param backlog Backlog
function values.place(tx, within, backlog)
  if backlog.is_in_line and backlog.held > 0 then return true end
  local at, key = next_turn(tx, backlog), tx.keys.values .. within.key
  local has_turn, member = at and at <= tx.now, string.sub(backlog.key, #within.key + 1)
  if has_turn then
    call("ZADD", key, turns.last_rank(tx, 0), member)
  elseif backlog.is_in_line then
    call("ZREM", key, member)
  end
  backlog.is_in_line = has_turn or nil
  backlogs.set_timer(tx, backlog, not has_turn and at or nil)
  return has_turn
end

--- For the bucket of a value that is awaited, and has got a permit back.
---@param tx Transaction
---@param bucket Bucket
function values.announce_permit(tx, bucket)
  agenda.soon(tx, agenda.item("event", permit_event(bucket)))
  bucket.is_awaited = nil
end

---@param within Backlog
---@param backlog Backlog
---@param ids string[] It adds to them.
local function take_turn(tx, within, backlog, most, ids)
  local room = buckets.room(tx, values.bucket(tx, backlog.limit)) - backlog.admitted
  local key = tx.keys.held .. backlog.key
  local taken = room >= 1 and collections.pop_scored_up_to(key, tx.now, math.min(most, room)) or {}
  for _, id in ipairs(taken) do
    ids[#ids + 1] = id
  end
  backlog.held, backlog.admitted = backlog.held - #taken, backlog.admitted + #taken
  backlog.is_in_line = nil
  values.place(tx, within, backlog)
end

--- Takes up to `wanted` held jobs, as evenly as it can from the values whose turn it is.
--- A turn is longer if the shared limit has room for all of them to have as much.
---@param tx Transaction
---@param within Backlog
---@param room number At the shared limit.
---@return string[] ids
---@return boolean has_more It has run out of budget, and not of values.
function values.take(tx, within, wanted, room)
  local key, ids = tx.keys.values .. within.key, {}
  local turn = wanted > 0 and math.max(1, math.min(room / call("ZCARD", key), LONG_TURN))
  while #ids < wanted do
    local count = math.min(math.ceil((wanted - #ids) / turn), VALUES_AT_ONCE)
    local members = collections.pop_scored_up_to(key, "+inf", count)
    if #members == 0 then break end
    local most = math.floor((wanted - #ids) / #members)
    for _, member in ipairs(members) do
      take_turn(tx, within, backlogs.load(tx, within.key .. member), most, ids)
    end
    if not transaction.spend(tx, #members / 2) then return ids, true end
  end
  return ids, false
end

return values
