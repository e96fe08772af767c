--- Manual runs: those of `run_now`, and failed runs that a user retries. Unless a rule's runs may
--- overlap they go one at a time, and alternate with live runs, so that neither kind starves.
local location = require("jobs.location")
local records = require("jobs.records")
local rules = require("rules.rules")
local transaction = require("runtime.transaction")

local call = redis.call
local manual = {}

local HAS_ITS_TURN = 0 -- the score of a run that does not wait; the others sort by arrival

---@param tx Transaction
---@param rule Rule
function manual.key(tx, rule) return tx.keys.manual_runs .. rule.id end

---@param tx Transaction
---@param rule Rule
---@return integer
function manual.count(tx, rule)
  return rules.state(tx, rule).has_manual_runs and call("ZCARD", manual.key(tx, rule)) or 0
end

--- The ids of the first `count`.
---@param tx Transaction
---@param rule Rule
---@return string[]
function manual.first(tx, rule, count)
  if not rules.state(tx, rule).has_manual_runs then return {} end
  return call("ZRANGE", manual.key(tx, rule), "0", count - 1)
end

--- How many do not wait for their turn.
---@param tx Transaction
---@param rule Rule
---@return integer
function manual.count_under_way(tx, rule)
  if not rules.state(tx, rule).has_manual_runs then return 0 end
  return call("ZCOUNT", manual.key(tx, rule), HAS_ITS_TURN, HAS_ITS_TURN)
end

--- The caller queues the job.
---@param tx Transaction
---@param rule Rule
---@param job Job
function manual.add(tx, rule, job)
  local state, score = rules.state(tx, rule), HAS_ITS_TURN
  if not rule.overlap and (#state.live_runs > 0 or state.has_manual_runs) then
    location.add_blocker(job, "rule")
    score = transaction.reserve_numbers(tx, 1)
  end
  call("ZADD", manual.key(tx, rule), score, job.id)
  state.has_manual_runs = true
end

--- Returns whether it was a manual run of the rule.
---@param tx Transaction
---@param rule Rule
---@param job_id string
function manual.remove(tx, rule, job_id)
  local state, key = rules.state(tx, rule), manual.key(tx, rule)
  if not state.has_manual_runs or call("ZREM", key, job_id) == 0 then return false end
  state.has_manual_runs = call("EXISTS", key) == 1 or nil
  return true
end

--- Gives the next waiting run its turn, if the rule has nothing else under way.
---@param tx Transaction
---@param rule Rule
function manual.give_turn(tx, rule)
  local state = rules.state(tx, rule)
  if not state.has_manual_runs or manual.count_under_way(tx, rule) > 0 then return end
  if #state.live_runs > 0 and not rule.overlap then return end
  local id = unpack(manual.first(tx, rule, 1))
  location.remove_blocker(tx, assert(records.load(tx, id)), "rule")
  call("ZADD", manual.key(tx, rule), HAS_ITS_TURN, id)
end

return manual
