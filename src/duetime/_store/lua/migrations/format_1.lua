--- Converts format 1 to format 2. The records of jobs, completed jobs, statistics, keys and
--- definitions of rules are the same in both, and are not touched.
local agenda = require("runtime.agenda")
local backlogs = require("flow.backlogs")
local buckets = require("flow.buckets")
local claims = require("jobs.claims")
local collections = require("runtime.collections")
local coverage_1 = require("migrations.coverage_1")
local groups = require("rules.groups")
local indexes = require("jobs.indexes")
local lanes = require("jobs.lanes")
local limits = require("flow.limits")
local logs = require("jobs.logs")
local packing = require("runtime.packing")
local parents_1 = require("migrations.parents_1")
local records = require("jobs.records")
local retention = require("jobs.retention")
local transaction = require("runtime.transaction")
local workers = require("workers.workers")

local call = redis.call

local BATCH = 100
local OPEN_STATE = packing.array_head(6) .. cmsgpack.pack("open")

--- The key of this name in format 1.
local function old(tx, name) return string.sub(tx.keys.meta, 1, -#"meta" - 1) .. name end

local function rename(from, to)
  if call("EXISTS", from) == 1 then call("RENAME", from, to) end
end

--- Makes a step of a function that converts one member of a collection. That function returns
--- false if it has run out of budget, and is called again. It must pass over what it has done.
---@param command "HSCAN"|"SSCAN"|"ZSCAN"
---@param name string The collection's key.
---@param convert fun(tx: Transaction, member: string, value: string): boolean?
local function for_each(command, name, convert)
  return function(tx, cursor)
    local found, next_scan = collections.scan(command, old(tx, name), cursor.scan, BATCH)
    for at = 1, #found, command == "SSCAN" and 1 or 2 do
      if convert(tx, found[at], found[at + 1]) == false then return false end
    end
    transaction.spend(tx, 1 + #found / 20)
    cursor.scan = next_scan
    return not next_scan
  end
end

local function convert_meta(tx)
  local keys, summary = tx.keys, tx.summary
  local counters = { "last_id", "last_turn", "tended_at" }
  for _, name in ipairs({ "finished_bytes", "failed_bytes", "failed_jobs", unpack(counters) }) do
    transaction.count(tx, name, tonumber(call("HGET", keys.meta, name)) or 0)
    call("HDEL", keys.meta, name)
  end
  local finished_age, failed_age, bytes =
    unpack(call("HMGET", keys.meta, "finished_age", "failed_age", "bytes_cap"))
  if failed_age then
    retention.set(
      tx,
      { finished_age = finished_age + 0, failed_age = failed_age + 0, bytes = bytes + 0 }
    )
  end
  call("HDEL", keys.meta, "timers", "finished_age", "failed_age", "bytes_cap")
  call("UNLINK", old(tx, "bell:live"), old(tx, "bell:backfill"), old(tx, "groups:open"))
  rename(old(tx, "links"), keys.dependencies)
  call("UNLINK", old(tx, "pages"), old(tx, "pages:expiries"))
  rename(old(tx, "pages:wanted"), keys.wanted_timetables)
  summary.has_paused_queues = call("EXISTS", keys.paused_queues) == 1 or nil
  summary.wants_timetables = call("EXISTS", keys.wanted_timetables) == 1 or nil
  summary.jobs_due_at = collections.first_score(keys.due_lanes)
  summary.agenda_due_at = collections.first_score(keys.agenda)
  return true
end

---@param job Job
local function convert_history(job)
  local history = job.history --[[@as table]]
  history.lane_kind, history.hold = history.hold, nil
end

local function convert_claim(tx, worker_id, id, claim)
  local job = records.load(tx, id)
  if not job then return end
  convert_history(job)
  claims.add(tx, job, worker_id)
  job.location, job.history.claimed_at = "running", (cmsgpack.unpack(claim))
  records.save_state(tx, job)
end

--- Its process cannot go on, so its jobs are recovered when its lease runs out.
local function convert_worker(tx, id)
  local key = tx.keys.worker .. id
  while call("EXISTS", key .. ":claims") == 1 do
    for job_id, claim in collections.pairs(call("HRANDFIELD", key .. ":claims", 20, "WITHVALUES")) do
      convert_claim(tx, id, job_id, claim)
      call("HDEL", key .. ":claims", job_id)
    end
    if not transaction.spend(tx, 20) then return false end
  end
  local packed, exchange, joined_at, born_at =
    unpack(call("HMGET", key, "profile", "exchange", "joined_at", "born_at"))
  if not joined_at then return true end
  local profile = cmsgpack.unpack(packed)
  profile.id, profile.joined_at, profile.born_at = id, tonumber(joined_at), tonumber(born_at)
  profile.kind = nil
  call("UNLINK", key, key .. ":bell")
  rename(key .. ":rules", key .. ":manifest")
  workers.store(tx, profile, exchange + 0)
  return transaction.spend(tx)
end

local function convert_state(tx, id, state)
  if string.sub(state, 1, #OPEN_STATE) ~= OPEN_STATE then return true end
  local job = records.load(tx, id)
  if not job then return true end
  convert_history(job)
  parents_1.convert(tx, job)
  local lane = lanes.of(tx, job)
  job.location = job.history.blockers and "blocked" or lane.kind == "limited" and "limit" or "lane"
  if call("SREM", old(tx, "retrying:" .. lane.name), id) == 1 then
    job.history.is_retrying = true
    collections.count(tx.keys.retrying, lane.name, 1)
  end
  records.save_state(tx, job)
  return transaction.spend(tx)
end

--- In format 1 an entry outlives its job's retry, and its bytes count until it is trimmed.
local function convert_log(status)
  local pool = status == "failed" and "failed_bytes" or "finished_bytes"
  return function(tx, cursor)
    local key = tx.keys.log .. status
    local found = call("XRANGE", key, cursor.after and "(" .. cursor.after or "-", "+", "COUNT", 20)
    for _, stored in ipairs(found) do
      local entry = logs.parse_entry(status, stored)
      local job = records.load(tx, unpack(entry.job_ids))
      transaction.count(tx, pool, -entry.bytes)
      if job and logs.is_current(job, entry) and not job.history.logged then
        parents_1.convert(tx, job)
        logs.index(tx, job, status, entry.id, entry.ended_at, entry.bytes)
        records.save_state(tx, job)
      else
        call("XDEL", key, entry.id)
      end
      cursor.after = entry.id
    end
    transaction.spend(tx, 1 + #found)
    return #found == 0
  end
end

local function convert_lane(tx, name)
  local lane, void = lanes.get(tx, name), old(tx, "void:" .. name)
  call("ZADD", tx.keys.lanes_by_queue, "0", lane.queue .. "\t" .. name)
  transaction.count(tx, "tombstones", tonumber(call("HGET", void, "all")) or 0)
  rename(void, tx.keys.tombstones .. name)
  call("UNLINK", old(tx, "retrying:" .. name))
  call("UNLINK", old(tx, "bell:live:" .. lane.queue), old(tx, "bell:backfill:" .. lane.queue))
  local rank = tonumber(call("ZSCORE", old(tx, "lanes:held"), name))
  if rank then
    indexes.put(tx, lane, rank)
    call("ZREM", old(tx, "lanes:held"), name)
  end
  transaction.spend(tx)
end

local function convert_bucket(tx, key, packed)
  local running, started, gates, name, numbers = cmsgpack.unpack(packed)
  local waiting = 0
  for lane_name, gate in pairs(gates) do
    local backlog_key, admitted, held = key .. "\t" .. lane_name, unpack(gate)
    local backlog =
      { admitted = admitted, held = held, reserved = 0, due_at = held > 0 and tx.now or nil }
    if admitted + held > 0 then
      call("HSET", tx.keys.backlogs, backlog_key, backlogs.pack(backlog))
    end
    rename(old(tx, "pen:" .. backlog_key), tx.keys.held .. backlog_key)
    agenda.schedule(tx, agenda.item("backlog", backlog_key), backlog.due_at)
    waiting = waiting + admitted + held
    transaction.spend(tx)
  end
  local limit = records.parse_limit({ name, "", unpack(numbers) })
  local bucket = buckets.load(tx, key, limit) --[[@as Bucket]]
  bucket.running, bucket.started, bucket.waiting = running, started, waiting
  call("HDEL", old(tx, "buckets"), key)
  return transaction.spend(tx)
end

--- Gives names to the values of each array in a list.
local function name_fields(list, ...)
  for at, values in ipairs(list) do
    list[at] = {}
    for index, name in ipairs({ ... }) do
      list[at][name] = values[index]
    end
  end
  return list
end

---@return OpenRun
local function open_run(tx, job_id, window_end)
  local job = records.load(tx, job_id)
  local from = job and job.run.window_start or window_end - 1
  return { job_id = job_id, window_start = from, window_end = window_end }
end

local function convert_rule(tx, id, packed)
  local state = cmsgpack.unpack(packed)
  if not state.out then return true end
  state.live_runs = state.live_runs or {}
  while #state.out > 0 and transaction.spend(tx) do
    local turn, job_id, window_end = #state.out, unpack(table.remove(state.out))
    local job = not window_end and records.load(tx, job_id)
    if window_end then
      table.insert(state.live_runs, 1, open_run(tx, job_id, window_end))
    elseif job then
      call("ZADD", tx.keys.manual_runs .. id, job.history.waits_for == "rule" and turn or 0, job_id)
      state.has_manual_runs = true
    end
  end
  if #state.out == 0 then
    state.out, state.covered = nil, state.covered and name_fields(state.covered, "from", "to")
    name_fields(state.recent, "job_id", "window_end", "status")
    state.conversion = "live span" -- see migrations.coverage_1
  end
  call("HSET", tx.keys.rule_states, id, cmsgpack.pack(state))
  return transaction.spend(tx) and not state.out
end

-- stylua: ignore
local PLAN = {
  "rule", "start", "end", "total", "first_range", "ranges",
  "interval", "every", "cron", "tz", "page_span",
}

--- Format 1 has a backfill's plan in one map with the rest.
local function split_off_plan(group, position)
  local plan_at, backfill = cmsgpack.unpack_one(call("HGET", group.key, position))
  if plan_at ~= -1 then return end
  local plan = {}
  for _, name in ipairs(PLAN) do
    plan[name], backfill[name] = backfill[name], nil
  end
  call("HSET", group.key, position, cmsgpack.pack(backfill, plan))
end

local function convert_backfill(tx, group, position, place)
  split_off_plan(group, position)
  local backfill = groups.backfill(tx, group, position) --[[@as table]]
  backfill.open_runs = backfill.open_runs or {}
  while backfill.out and #backfill.out > 0 do
    table.insert(backfill.open_runs, 1, open_run(tx, unpack(table.remove(backfill.out))))
    if not transaction.spend(tx) then return false end
  end
  for follower in pairs(groups.is_open(group) and backfill.followers or {}) do
    call("ZADD", group.key .. ":followers", "0", position .. follower)
    backfill.has_followers = true
  end
  backfill.out, backfill.followers, backfill.after, backfill.settled = nil, nil, nil, nil
  backfill.position = position
  call("SADD", group.key .. ":rules", backfill.rule)
  return coverage_1.of_backfill(tx, group, backfill, place)
end

local function convert_group(tx, id)
  local group = assert(groups.load(tx, id))
  local head = group.head --[[@as table]]
  if not head.out then return true end
  for number = (head.converted or 0) + 1, head.size do
    head.place = head.place or {}
    if not convert_backfill(tx, group, groups.position(number), head.place) then return false end
    head.converted, head.place = number, nil
    if not transaction.spend(tx) then return false end
  end
  -- It was accepted when `after` held only within a group, so it may lack the rest of its input.
  head.open_runs, head.ignores_upstream, head.out, head.converted = head.out, true, nil, nil
  if groups.is_open(group) then call("SADD", tx.keys.groups_with_status .. head.status, id) end
end

local function convert_waiters(tx, name)
  rename(tx.keys.waiters .. "page\t" .. name, tx.keys.waiters .. "timetable\t" .. name)
end

local NEW_KINDS =
  { links = "children", unsealed = "unfinished_enqueue", wake = "event", limits = "limits" }

--- In format 1 a limited suspect holds its permit while it waits, and has an agenda item.
local function take_permit_of_suspect(tx, item, id)
  local job = records.load(tx, id)
  if job and job.location == "lane" and job.history.lane_kind == "suspect" then
    limits.give_back(tx, job)
  end
  agenda.schedule(tx, item, nil)
  return transaction.spend(tx)
end

local function convert_item(tx, item, due_at)
  local kind, name = string.match(item, "^([^\t]*)\t(.*)$")
  if kind == "suspect" then return take_permit_of_suspect(tx, item, name) end
  if not NEW_KINDS[kind] or item == agenda.item("limits", "all") then return true end
  local page = kind == "wake" and string.match(name, "^page\t(.*)$")
  if page then convert_waiters(tx, page) end
  agenda.schedule(tx, item, nil)
  if kind == "limits" then
    agenda.start_steps(tx, agenda.item("limits", "all"), {})
  else
    agenda.schedule(
      tx,
      agenda.item(NEW_KINDS[kind], page and "timetable\t" .. page or name),
      due_at
    )
  end
  transaction.spend(tx)
end

--- Even an idle worker does the upkeep twice a second.
---@param tx Transaction
local function is_in_use(tx)
  local tended_at = tonumber(call("HGET", tx.keys.meta, "tended_at")) or 0
  return math.abs(tx.real_now - tended_at) < 1000
end

return {
  is_in_use = is_in_use,
  --- Each returns whether it is done.
  ---@type (fun(tx: Transaction, cursor: table): boolean)[]
  STEPS = {
    convert_meta,
    for_each("ZSCAN", "leases", convert_worker),
    for_each("HSCAN", "states", convert_state),
    convert_log("failed"),
    convert_log("cancelled"),
    convert_log("expired"),
    for_each("ZSCAN", "lanes", convert_lane),
    for_each("HSCAN", "buckets", convert_bucket),
    for_each("HSCAN", "rules:states", convert_rule),
    for_each("HSCAN", "rules:states", coverage_1.of_rule),
    for_each("ZSCAN", "groups", convert_group),
    for_each("SSCAN", "timetables:wanted", convert_waiters),
    for_each("ZSCAN", "agenda", convert_item),
  },
}
