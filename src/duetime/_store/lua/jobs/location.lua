--- A job is in one location, which its state names, and `move` is what changes it.
---   lane     in its lane, scheduled or ready
---   limit    held by its limit, or admitted by it to its lane
---   blocked  in no lane, until `history.blockers` is down to nothing
---   running  claimed by `history.worker`
--- The other four are the ways to end, and jobs.finish moves a job there.
local agenda = require("runtime.agenda")
local claims = require("jobs.claims")
local collections = require("runtime.collections")
local lanes = require("jobs.lanes")
local ready = require("jobs.ready")
local records = require("jobs.records")
local schedule = require("jobs.schedule")

local call = redis.call
local location = {}

local NO_BLOCKERS = {} -- it stays empty

--- Limits are a layer above this one, so main.lua says where to find them.
---@type fun(): Limits
location.limits = nil

---@class Change What is to be different once the job has left where it was.
---@field due? integer
---@field lane_kind? LaneKind It is reset by a change that does not name it.
---@field is_retrying? boolean
---@field record? string
---@field limit? table|false For `history.limit`. False removes it.
---@field worker? string For a move to "running".
---@field result? string For a move to "complete".

--- Whether the job has yet to start, or to start again.
---@param job Job
function location.is_queued(job) return job.finished == nil and job.location ~= "running" end

local function giving_up_item(job) return agenda.item("give_up", job.id) end

local function leave_lane(tx, job, lane)
  if not (job.taken_from or schedule.remove(lane, job.id)) then ready.remove(tx, lane, job.id) end
end

--- The first half of `move`. Only workers.batch calls it alone, and does the other half in bulk.
---@param tx Transaction
---@param job Job
---@param to Location|"queued"
function location.leave(tx, job, to)
  local from, history = job.location, job.history
  if from == "running" then
    if job.limit then location.limits().give_back(tx, job) end
    claims.remove(tx, job)
  elseif from and not job.finished then
    local lane = job.taken_from or lanes.of(tx, job)
    if from == "blocked" then
      call("ZREM", tx.keys.blocked .. job.queue, job.id)
    elseif from == "lane" or not location.limits().withdraw(tx, job, lane) then
      leave_lane(tx, job, lane)
    end
    if history.is_retrying then collections.count(tx.keys.retrying, lane.name, -1) end
    if job.extras.expires and to ~= "queued" then call("ZREM", tx.keys.expiries, job.id) end
  end
  history.is_retrying, job.finished = nil, nil
end

---@param tx Transaction
---@param job Job
---@param change Change
local function apply(tx, job, change)
  local history = job.history
  history.due = change.due or history.due
  if change.limit ~= nil then history.limit = change.limit or nil end
  history.lane_kind, history.is_retrying = change.lane_kind, change.is_retrying
  if change.record and job.extras.give_up_after then
    agenda.schedule(tx, giving_up_item(job), nil)
  end
  if change.record or change.limit ~= nil then
    records.set_record(job, change.record or job.record)
  end
  if change.record then
    call("ZREM", tx.keys.expiries, job.id)
    records.save_record(tx, job)
  end
end

--- The job's expiry counts from the due time that it had when it was first queued.
---@param tx Transaction
---@param job Job
function location.arm_expiry(tx, job)
  if job.extras.expires and not job.started then
    call("ZADD", tx.keys.expiries, "NX", job.history.due + job.extras.expires, job.id)
  end
end

--- Has jobs.giving_up look at the job when it is too late for it or, if it has ended, never.
---@param tx Transaction
---@param job Job
function location.arm_giving_up(tx, job)
  local last = not job.finished and records.last_start(job) or nil
  local at = last and (records.is_too_late(tx, job) and tx.now or last + 1)
  agenda.schedule(tx, giving_up_item(job), at)
end

---@param tx Transaction
---@param job Job
local function enter_queue(tx, job)
  local history = job.history
  local lane, due = lanes.of(tx, job), history.due
  job.location = history.blockers and "blocked" or lane.kind == "limited" and "limit" or "lane"
  location.arm_expiry(tx, job)
  if job.extras.give_up_after or history.give_up_after then location.arm_giving_up(tx, job) end
  if history.is_retrying then collections.count(tx.keys.retrying, lane.name, 1) end

  if job.location == "blocked" then
    call("ZADD", tx.keys.blocked .. job.queue, due, job.id)
    lanes.register(tx, lane)
  elseif job.location == "limit" then
    location.limits().hold(tx, job, lane)
  elseif due == tx.now and lane.kind == "" and not schedule.is_overdue(tx, lane) then
    ready.add(tx, lane, { job.id })
  else
    schedule.add(tx, lane, { due, job.id }, due)
  end
end

--- Takes the job from where it is, and stores it where it is to be.
---@param tx Transaction
---@param job Job
---@param to Location|"queued" "queued" is "blocked", "limit" or "lane": the first that applies.
---@param change Change
function location.move(tx, job, to, change)
  location.leave(tx, job, to)
  if to == "queued" then
    apply(tx, job, change)
    enter_queue(tx, job)
  elseif to == "running" then
    job.location = "running"
    claims.add(tx, job, change.worker)
  else
    ---@cast to Ended
    job.location, job.finished = to, tx.now
  end
  job.taken_from = nil
  records.write_state(tx, job.id, records.pack_state(job, change.result))
end

--- Stores and queues a new job. It needs no state unless it is blocked or has pins.
---@param tx Transaction
---@param job Job
function location.add(tx, job)
  records.save_record(tx, job)
  enter_queue(tx, job)
  if job.location == "blocked" or job.history.has_pins then records.save_state(tx, job) end
end

--- It takes effect when the caller adds or moves the job. It has one blocker of a kind at most, but
--- for "job", which so stays the kind that it `waits_for`.
---@param job Job
---@param kind Blocker
function location.add_blocker(job, kind)
  local history, other = job.history, job.history.waits_for
  if other == "job" then
    kind, other = other, kind
  end
  if other and other ~= kind then
    history.also_waits_for = { other, unpack(history.also_waits_for or {}) }
  end
  history.blockers, history.waits_for = (history.blockers or 0) + 1, kind
end

---@param job Job
---@param kind Blocker
function location.has_blocker(job, kind)
  for _, other in ipairs(job.history.also_waits_for or NO_BLOCKERS) do
    if other == kind then return true end
  end
  return job.history.waits_for == kind
end

--- As `add_blocker`, it leaves the rest to the caller.
---@param job Job
---@param kind Blocker
function location.drop_blocker(job, kind)
  local history = job.history
  local others = history.also_waits_for or NO_BLOCKERS
  history.blockers = history.blockers > 1 and history.blockers - 1 or nil
  for at = #others, 1, -1 do
    if others[at] == kind then table.remove(others, at) end
  end
  if (history.blockers or 0) == #others then history.waits_for = table.remove(others, 1) end
  history.also_waits_for = #others > 0 and others or nil
end

---@param tx Transaction
---@param job Job
---@param kind Blocker
---@param due? integer If that was the last. By default now, unless it is due later.
function location.remove_blocker(tx, job, kind, due)
  location.drop_blocker(job, kind)
  if job.history.blockers then return records.save_state(tx, job) end
  location.move(tx, job, "queued", { due = due or math.max(job.history.due, tx.now) })
end

return location
