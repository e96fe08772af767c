--- Every key of a namespace, with its type and lifetime. None has a TTL.
--- A name that ends in a colon is a prefix, and its comment says what follows.

---@class Keys
local NAMES = {
  meta = "meta", -- hash: the format number, the summary, retention and memory; permanent
  receipts = "receipts", -- hash: sender -> its last request; swept within seconds
  totals = "stats:totals", -- hash: queue -> counters; permanent, and of a fixed size
  task_totals = "stats:tasks", -- hash: task -> counters; the same
  trimmed = "stats:trimmed", -- hash: what has been trimmed early, by kind; the same
  periods = "stats:periods", -- string: rings of recent counts; the same

  -- By agenda item, until the item is done.
  agenda = "agenda", -- zset: items by when they are due
  cursors = "agenda:cursors", -- hash: how far a long item has come
  waiters = "waiters:", -- an event; set: the items that wait for it
  faults = "faults", -- hash: the last script error of an item or a job

  -- By job id, until the job is trimmed.
  jobs = "jobs", -- hash: the record
  states = "states", -- hash: its location and history, once it has moved
  errors = "errors", -- hash: its failed attempts
  payloads = "payloads", -- hash: arguments too large to travel in an exchange
  results = "results", -- hash: results too large to stand in the state
  steps = "steps:", -- a job id; list: its finished calls
  signals = "signals:", -- a job id; hash: those that it has not received
  step_bytes = "step-bytes", -- hash: what those two take, for each job that has either
  log = "log:", -- a status; stream: ended jobs, oldest first
  failed = "failed:", -- a task; zset: its failed jobs, by when they ended
  failed_bytes = "failed-bytes", -- zset: tasks by the bytes of those
  tracebacks = "tracebacks", -- hash: digest -> frames that errors share; 1,000 at most

  -- Until the job that holds the pins lets go.
  pins = "pins", -- hash: job id -> how many pins it has
  pinned = "pinned:", -- a job id; list: the jobs that it pins
  overdue = "overdue", -- set: pinned jobs that have left their log

  -- Until the job starts or ends.
  expiries = "expiries", -- zset: job ids by the time they expire
  blocked = "blocked:", -- a queue; zset: ids of jobs that are in no lane, by due time
  dependencies = "dependencies", -- zset, sorted as text: a parent's id, then its child's and its round
  order = "order:", -- a task and a value; zset: the ids of its unfinished jobs, first to last
  unique = "unique", -- hash: task and key -> its job and follow-up; also for key_ttl after
  unique_expiries = "unique:expiries", -- zset: task and key by the end of its key_ttl

  -- Until a lane has been empty for some seconds.
  lanes = "lanes", -- zset: lane names by when they were last seen in use
  lanes_by_queue = "lanes:by-queue", -- zset, sorted as text: a queue, then a lane name
  due_lanes = "lanes:due", -- zset: lane names by when they next have a job to promote
  ready_lanes = "lanes:ready", -- zset: lane names by rank; also per queue, with ":" and its name
  retrying = "lanes:retrying", -- hash: lane name -> its jobs that wait for a retry
  restricted_lanes = "restricted:lanes:", -- a kind, a queue or none, a task; zset: as ready_lanes
  restricted_tasks = "restricted:tasks:", -- a kind, a queue or none; set: tasks with such lanes
  due = "due:", -- a lane name; zset: job ids by due time
  ready = "ready:", -- a lane name; stream: job ids
  tombstones = "tombstones:", -- a lane name; hash: job id -> its stream entries to skip
  wakeup = "wakeup:", -- "live" or "backfill", and perhaps a queue; zset: one wake-up at most

  paused_queues = "queues:paused", -- set
  running = "queues:running", -- hash: queue -> its running jobs, while it has any

  -- While a limit counts any job or start.
  buckets = "limits:buckets", -- hash: bucket -> its permits in use
  backlogs = "limits:backlogs", -- hash: bucket and lane -> how many jobs are held and admitted
  held = "held:", -- a backlog; zset: job ids by due time
  values = "values:", -- a backlog; zset: the values that take turns in it
  line = "line:", -- a bucket; zset: lane names by rank
  starts = "starts:", -- a bucket; list: recent starts, for its rate

  -- What the newest worker declared; permanent.
  tasks = "tasks", -- hash: task name -> its queue, priority, on_failure and so on
  limits = "limits", -- hash: limit name -> its numbers
  owners = "owners", -- hash: a task or limit -> the worker whose declaration holds, while it runs

  -- Until the worker is removed.
  leases = "leases", -- zset: worker ids by the end of their lease
  -- Beside a worker's hash: ":jobs" set: its running jobs; ":tasks" set: the tasks it knows;
  -- ":manifest" hash: what it declares; ":misfits" set: lanes whose jobs do not fit it;
  -- ":cancels" set: jobs to stop; ":wakeup" zset.
  worker = "worker:", -- an id; hash
  -- What a removed worker left, until that is dealt with: ":jobs" and ":manifest", as above.
  removed = "removed:", -- a number

  -- By rule id, until the rule is deleted.
  rules = "rules", -- hash: its definition and params
  rule_states = "rules:states", -- hash: its cursor, pause and live runs
  rule_index = "rules:index", -- zset, sorted as text
  gapped_rules = "rules:gapped", -- set: those that have gaps
  failing_rules = "rules:failing", -- hash: why the last run failed, if it did
  late_rules = "rules:late", -- zset: by when they are late, unless a run succeeds first
  changed_rules = "rules:changed", -- set: those that have changes
  tagged = "tagged:", -- a tag; zset, sorted as text
  readers = "readers:", -- any rule's id; zset, sorted as text: the rules that run after it
  reading = "reading:", -- a rule id; zset: started runs whose input has not changed, by window
  -- The next five are sets of spans: see rules.spans. Each is followed by a rule id.
  covered = "covered:", -- what has succeeded, and is not stale
  origins = "origins:", -- which group has covered it, if one has
  gaps = "gaps:", -- what should be covered, and why it is not
  failures = "failures:", -- the job and the error of the newest failed windows
  changes = "changes:", -- what the rule's readers are yet to be told of
  manual_runs = "manual:", -- a rule id; zset: unfinished manual runs, by their turn
  backfilling = "backfilling:", -- a rule id; hash: unfinished group -> the rule's position in it

  timetables = "timetables", -- hash: a stretch of a cron schedule -> its firings; a cache
  timetable_expiries = "timetables:expiries", -- zset: by when they are dropped
  wanted_timetables = "timetables:wanted", -- set: until a worker has computed them
  refused_zones = "timetables:refused", -- set: zones that a worker lacks, until one has them

  -- Until 30 days after the group ends.
  groups = "groups", -- zset: group ids by when they began
  groups_with_status = "groups:", -- "running" or "paused"; set: group ids
  stalled_groups = "groups:stalled", -- set: running groups that only wait for others
  ended_groups = "groups:ended", -- zset: group ids by when they ended
  -- Beside a group's hash: ":ranges" string; ":next" zset: backfills by their next run;
  -- ":failed" and ":redo" zsets: entries; ":followers" zset: backfills that wait for others;
  -- ":rules" set: the ids of its rules.
  group = "group:", -- an id; hash
}

local keys = {}

-- Names are kept from call to call, until the collector wants their memory.
local by_meta_key = setmetatable({}, { __mode = "v" })

---@param meta_key string The namespace's key `meta`.
---@return Keys
function keys.of(meta_key)
  local found = by_meta_key[meta_key]
  if not found then
    local prefix = string.sub(meta_key, 1, -#NAMES.meta - 1)
    found = setmetatable({}, {
      __index = function(known, name)
        known[name] = prefix .. NAMES[name]
        return known[name]
      end,
    })
    by_meta_key[meta_key] = found
  end
  return found
end

return keys
