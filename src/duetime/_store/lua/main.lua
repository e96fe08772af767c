--- The top of the library. It runs one command in a transaction, and connects the layers: it hands
--- the lower ones those functions of the higher ones that they call.
--- A higher module is required when it is first needed. Under EVALSHA each call builds its modules
--- anew, and so a plain job pays for no feature.
local agenda = require("runtime.agenda")
local errors = require("runtime.errors")
local finish = require("jobs.finish")
local location = require("jobs.location")
local logs = require("jobs.logs")
local receipts = require("runtime.receipts")
local transaction = require("runtime.transaction")

-- stylua: ignore
agenda.handlers = {
  event = agenda.resume_waiters,
  ended = finish.tell_again,
  queue = function(tx, name) return require("jobs.pausing").relist(tx, name) end,
  limit = function(tx, key) return require("flow.limits").admit(tx, key) end,
  backlog = function(tx, key) return require("flow.limits").come_due(tx, key) end,
  limits = function(tx, name) return require("flow.limits").review(tx, name) end,
  children = function(tx, name) return require("flow.dependencies").tell_children(tx, name) end,
  unfinished_enqueue = function(tx, id) return require("flow.dependencies").abandon(tx, id) end,
  parents = function(tx, id) return require("flow.dependencies").link_some(tx, id) end,
  order = function(tx, name) return require("flow.order").pass_turns(tx, { name }) end,
  wait = function(tx, id) return require("flow.waits").time_out(tx, id) end,
  rule = function(tx, id) return require("rules.firing").tend(tx, id) end,
  gap = function(tx, name) return require("rules.coverage").add_rest_of_gap(tx, name) end,
  changes = function(tx, id) return require("rules.readers").tell_changes(tx, id) end,
  input = function(tx, id) return require("rules.reading").resume(tx, id) end,
  recheck = function(tx, id) return require("rules.readers").recheck_some(tx, id) end,
  timetable = function(tx, name) return require("rules.timetables").want(tx, name) end,
  rewrite = function(tx, id) return require("rules.definitions").rewrite_runs(tx, id) end,
  group = function(tx, id) return require("rules.barrier").advance(tx, id) end,
  supplied = function(tx, name) return require("rules.barrier").offer_again(tx, name) end,
  pass = function(tx, id) return require("rules.passes").go_on(tx, id) end,
  unfinished_start = function(tx, id) return require("rules.passes").discard(tx, id) end,
  owner = function(tx, id) return require("workers.declarations").elect(tx, id) end,
  election = function(tx, subject) return require("workers.manifests").elect(tx, subject) end,
  retention = function(tx, name) return require("workers.manifests").elect_retention(tx, name) end,
  misfit = function(tx, id) return require("workers.misfits").give_up(tx, id) end,
  give_up = function(tx, id) return require("jobs.giving_up").check(tx, id) end,
  pins = function(tx, id) return require("jobs.pins").release(tx, id) end,
  compaction = function(tx, name) return require("jobs.problems").compact_some(tx, name) end,
  recovery = function(tx, name) return require("workers.recovery").go_on(tx, name) end,
}

finish.listeners = {
  {
    name = "key",
    applies = function(job) return job.extras.key end,
    tell = function(tx, job) require("flow.unique").free(tx, job) end,
  },
  {
    name = "order",
    applies = function(job) return job.order end,
    tell = function(tx, job) require("flow.order").leave(tx, job) end,
  },
  {
    name = "wait",
    applies = function(job) return job.history.wait end,
    tell = function(tx, job) require("flow.waits").call_off(tx, job) end,
  },
  {
    name = "children",
    applies = function(job) return job.history.has_dependents end,
    tell = function(tx, job) require("flow.dependencies").parent_ended(tx, job) end,
  },
  {
    name = "pins",
    applies = function(job) return job.history.has_pins and job.location == "complete" end,
    tell = function(tx, job) require("jobs.pins").let_go(tx, job) end,
  },
  {
    name = "give_up",
    applies = function(job) return job.extras.give_up_after or job.history.give_up_after end,
    tell = location.arm_giving_up,
  },
  {
    name = "rule",
    applies = function(job) return job.run and not job.run.group_id end,
    tell = function(tx, job) require("rules.firing").run_ended(tx, job) end,
  },
  {
    name = "group",
    applies = function(job) return job.run and job.run.group_id end,
    tell = function(tx, job) require("rules.barrier").run_ended(tx, job) end,
  },
  {
    name = "on_failure",
    applies = function(job)
      return job.location == "failed" or job.location == "expired" or job.history.failed_parent
    end,
    tell = finish.enqueue_on_failure,
  },
}

function logs.trim(tx) require("jobs.retention").keep_to_caps(tx) end

function location.limits() return require("flow.limits") end

---@class Answer The reply of most commands that change something. Each says which fields it uses.
---@field refusal? string A word for why nothing was changed.
---@field unfinished? string An agenda item that the client is to `work_on` until it is done.
---@field must_repeat? boolean The client is to send the command again, after the rest.
---@field missing_timetables? string[] The client is to fill them.
---@field cycle? string[]
---@field job_id? string
---@field rule_id? string
---@field group_id? string
---@field status? string
---@field at? integer

local EMPTY_MAP = "\128"
local TAKES_OLDER_DATA = { migrate = true, find_denied = true }

--- A command gets the request and the blobs. It returns a table, or a reply that it has packed.
---@return string reply
local function run_command(tx, name, request, blobs)
  local reply = require("commands." .. name)(tx, request, blobs)
  if tx.caches.agenda and not tx.summary.migration then agenda.work(tx) end
  if type(reply) == "string" then return reply end
  return next(reply) and cmsgpack.pack(reply) or EMPTY_MAP
end

---@param tx Transaction
local function refuse_format(tx)
  if tx.format > transaction.FORMAT then
    return redis.error_reply("FORMAT " .. tx.format .. " " .. transaction.FORMAT)
  end
  return redis.error_reply("MIGRATE the data is in an older format")
end

--- `keys` has the namespace's key `meta`, and one that never exists: declaring that one makes a
--- cluster answer TRYAGAIN during a slot migration, before the script has begun.
--- The first of `args` packs the command's name and its request, and then what a receipt needs if
--- the request must take effect only once. The other `args` are the blobs.
---@param keys string[]
---@param args string[]
---@param is_read_only boolean
return function(keys, args, is_read_only)
  local name, request, sender, number, sent_at, window = cmsgpack.unpack(table.remove(args, 1))
  local tx = transaction.begin(keys[1])
  local format = tx.summary.migration and 0 or tx.format or transaction.FORMAT
  local takes_older = TAKES_OLDER_DATA[name] or format == 0 and name == "fill_timetables"
  if format > transaction.FORMAT or format < transaction.FORMAT and not takes_older then
    return refuse_format(tx)
  end
  local early_reply = sender and receipts.check(tx, sender, number, sent_at, window)
  if early_reply then return early_reply end

  local is_done, reply = errors.try(run_command, tx, name, request, args)
  local problem = not is_read_only and transaction.commit(tx)
  if problem or not is_done then
    return redis.error_reply("SCRIPT " .. (is_done and problem or reply))
  end
  if sender and tx.format then receipts.store(tx, sender, number, window, reply) end
  return reply
end
