-- Every key of a namespace, with its type and lifetime. None has a TTL.
-- Each script gets KEYS[1], the meta key, and KEYS[2], a key that never exists. Declaring it
-- makes a cluster answer TRYAGAIN during a slot migration, before the script has begun.
local PREFIX = string.sub(KEYS[1], 1, -#"meta" - 1)

local keys = {
  meta = KEYS[1], -- hash: format version, counters, retention; permanent
  receipts = PREFIX .. "receipts", -- hash: sender -> its last request; swept within seconds

  -- By job id, until the job is trimmed.
  jobs = PREFIX .. "jobs", -- hash: the record, which never changes
  states = PREFIX .. "states", -- hash: what has happened to the job, if anything has
  errors = PREFIX .. "errors", -- hash: its failed attempts
  payloads = PREFIX .. "payloads", -- hash: arguments too large to travel in an exchange
  expiries = PREFIX .. "expiries", -- zset: by the time it expires; until it starts
  log = PREFIX .. "log:", -- .. "finished" or "failed"; stream: ended jobs, oldest first

  -- By lane name.
  lanes = PREFIX .. "lanes", -- zset: by when it was last seen in use; until it is dropped
  due_lanes = PREFIX .. "lanes:due", -- zset: by when it next has a job to promote
  ready_lanes = PREFIX .. "lanes:ready", -- zset: by rank; also per queue, with ":" .. queue
  held_lanes = PREFIX .. "lanes:held", -- zset: by rank; ready lanes that need a certain worker

  -- Followed by a lane name, until the lane is dropped.
  due = PREFIX .. "due:", -- zset: job ids by due time
  ready = PREFIX .. "ready:", -- stream: job ids, with one consumer group
  void = PREFIX .. "void:", -- hash: job id -> entries of it in the stream to skip
  retrying = PREFIX .. "retrying:", -- set: job ids that wait out a backoff

  bell = PREFIX .. "bell:", -- .. "live" or "backfill" [.. ":" .. queue]; zset: one ring at most

  leases = PREFIX .. "leases", -- zset: worker ids by the end of their lease
  worker = PREFIX .. "worker:", -- .. id; hash, until the worker leaves. Beside it:
  -- ":claims" hash: job id -> start time and queue; ":tasks" set: the tasks it knows;
  -- ":cancels" set: claimed job ids to stop; ":bell" zset: its own doorbell

  rules = PREFIX .. "rules", -- hash: rule id -> definition; permanent
  open_groups = PREFIX .. "groups:open", -- hash: group id -> "running" or "paused"
  ended_groups = PREFIX .. "groups:ended", -- zset: group ids by when they ended; for 30 days
  group = PREFIX .. "group:", -- .. id; hash, until 30 days after it ends. Beside it:
  -- ":next" zset: backfills with a free place, by next run_at; ":failures" hash: failed entries
}
