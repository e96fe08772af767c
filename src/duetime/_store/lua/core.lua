-- The start of every script: the keys, the format check, the clock, and the end of a transaction.
-- The modules of lib/ are built on first use, as `lib.name`, so a script pays only for what it does.
--
-- KEYS[1] is the meta key. KEYS[2] never exists: declaring it makes a cluster answer TRYAGAIN during
-- a slot migration, before the script has begun.
local FORMAT = 1
local call = redis.call
local PREFIX = string.sub(KEYS[1], 1, -#"meta" - 1)

-- Every key, with its type and lifetime. None has a TTL.
local NAMES = {
  meta = "meta", -- hash: format version, counters, retention; permanent
  receipts = "receipts", -- hash: sender -> its last request; swept within seconds
  agenda = "agenda", -- zset: "kind\tname" by when it next needs attention
  totals = "stats:totals", -- hash: queue -> counters; permanent, and of a fixed size
  periods = "stats:periods", -- string: rings of recent counts; the same
  waiters = "waiters:", -- .. what they wait for; set: agenda items, until they are woken

  -- By job id, until the job is trimmed.
  jobs = "jobs", -- hash: the record
  states = "states", -- hash: what has happened to the job, if anything has
  errors = "errors", -- hash: its failed attempts
  payloads = "payloads", -- hash: arguments too large to travel in an exchange
  results = "results", -- hash: results too large to stand in the state
  log = "log:", -- .. status; stream: ended jobs, oldest first

  -- Until the job starts or ends.
  expiries = "expiries", -- zset: job ids by the time they expire
  blocked = "blocked:", -- .. queue; zset: job ids that are in no lane, by due time
  links = "links", -- zset, sorted as text: a parent's id .. the id of a job that waits for it
  unique = "unique", -- hash: "task\tkey" -> its job and follow-up; also for key_ttl after
  unique_expiries = "unique:expiries", -- zset: "task\tkey" by the end of its key_ttl

  -- By lane name.
  lanes = "lanes", -- zset: by when it was last seen in use; until it is dropped
  due_lanes = "lanes:due", -- zset: by when it next has a job to promote
  ready_lanes = "lanes:ready", -- zset: by rank; also per queue, with ":" .. queue
  held_lanes = "lanes:held", -- zset: by rank; ready lanes that need a certain worker
  paused_queues = "queues:paused", -- set

  -- Followed by a lane name, until the lane is dropped.
  due = "due:", -- zset: job ids by due time
  ready = "ready:", -- stream: job ids, with one consumer group
  void = "void:", -- hash: job id -> entries of it in the stream to skip
  retrying = "retrying:", -- set: job ids that wait out a backoff

  bell = "bell:", -- .. "live" or "backfill" [.. ":" .. queue]; zset: one ring at most

  -- By a limit's name and `per` value, while it counts anything.
  buckets = "buckets", -- hash: its permits in use, and its jobs in each lane
  pen = "pen:", -- .. bucket .. "\t" .. lane; zset: held job ids by due time
  starts = "starts:", -- .. bucket; list: recent starts, for its rate

  -- What the newest worker declared; permanent.
  tasks = "tasks", -- hash: task name -> its queue, priority, on_failure and so on
  limits = "limits", -- hash: limit name -> its numbers

  leases = "leases", -- zset: worker ids by the end of their lease
  worker = "worker:", -- .. id; hash, until the worker leaves. Beside it:
  -- ":claims" hash: job id -> start time and queue; ":tasks" set: the tasks it knows;
  -- ":rules" hash: the rules it declares; ":cancels" set: claimed job ids to stop; ":bell" zset

  -- By rule id, until the rule is deleted.
  rules = "rules", -- hash: its definition and params
  rule_states = "rules:states", -- hash: its cursor, pause and runs
  rule_index = "rules:index", -- zset, sorted as text
  gapped_rules = "rules:gapped", -- set: those that have gaps
  gaps = "gaps:", -- .. id; zset: gaps by their end
  backfilling = "backfilling:", -- .. id; hash: unfinished group -> the rule's place in it

  pages = "pages", -- hash: a stretch of a cron schedule -> its firings; a cache
  page_expiries = "pages:expiries", -- zset: by when they are dropped
  wanted_pages = "pages:wanted", -- set: until a worker has computed them

  groups = "groups", -- zset: group ids by when they began
  open_groups = "groups:open", -- hash: group id -> "running" or "paused"
  ended_groups = "groups:ended", -- zset: group ids by when they ended
  group = "group:", -- .. id; hash, until 30 days after it ends. Beside it:
  -- ":ranges" string; ":next" zset: backfills by their next run; ":failed", ":redo" zsets: entries
}
local keys = setmetatable({}, {
  __index = function(known, name)
    known[name] = PREFIX .. NAMES[name]
    return known[name]
  end,
})

local meta = call("HMGET", KEYS[1], "format", "clock", "last_id", "tended_at", "skew", "timers")
if meta[1] and tonumber(meta[1]) > FORMAT then
  return redis.error_reply("FORMAT " .. meta[1] .. " " .. FORMAT)
end
local test_clock, last_id, tended_at = tonumber(meta[2]), tonumber(meta[3]), tonumber(meta[4])

-- Leases, receipts and ids keep to real time, so that a test's clock can jump without harm.
local time = call("TIME")
local real_us = time[1] * 1000000 + time[2] + (meta[5] and meta[5] * 1000 or 0) -- a test's skew
local real_now = math.floor(real_us / 1000)
local now_us = test_clock and test_clock * 1000 or real_us
local now = math.floor(now_us / 1000)

local function first_score(key)
  return tonumber(call("ZRANGE", key, "0", "0", "WITHSCORES")[2])
end

local function stamp_format()
  if not meta[1] then
    meta[1] = FORMAT
    call("HSET", keys.meta, "format", FORMAT)
  end
end

-- Jobs that are about to start should not wait for chores, so then those are put off a little.
local UPKEEP_EVERY = 100
local function is_upkeep_due(is_in_a_hurry)
  local since = real_now - (tended_at or 0)
  return since < 0 or since >= (is_in_a_hurry and 2 or 1) * UPKEEP_EVERY
end

local lib, pending, savers = {}, {}, {}

-- Asks for an agenda item to be seen to before this script ends.
local function soon(item)
  if not pending[item] then
    pending[item], pending[#pending + 1] = true, item
  end
end

-- A module that keeps state in memory registers here to store it.
local function on_commit(save)
  savers[#savers + 1] = save
end

-- Every script that writes ends with this.
local function commit(reply)
  if #pending > 0 then lib.agenda.work() end
  for i = 1, #savers do
    savers[i]()
  end
  return reply
end

-- Returns the first of `count` job numbers. They follow the clock, so that a server which has
-- lost its data does not hand an old id to a new job.
local has_new_ids = false
local function reserve_job_numbers(count)
  if not has_new_ids then
    has_new_ids = true
    stamp_format()
    on_commit(function()
      call("HSET", keys.meta, "last_id", string.format("%d", last_id))
    end)
  end
  local first = math.max((last_id or 0) + 1, real_us)
  last_id = first + count - 1
  return first
end

local function build(module)
  -- scripts.py puts each module here, as: if module == "name" then ... end
  MODULES()
end
setmetatable(lib, {
  __index = function(_, module)
    lib[module] = build(module)
    return lib[module]
  end,
})
