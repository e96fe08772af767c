--- Why a rule lacks the spans that it should have. Gaps never overlap its coverage.
local spans = require("rules.spans")

local call = redis.call
local gaps = {}

local FAILURES_KEPT = 100

--- "missed", "failed", "paused", "stale", or what `for_input` gives.
---@alias GapReason string

--- The reason of a live window that lacked this rule's coverage.
---@param upstream_id string
function gaps.for_input(upstream_id) return "input\t" .. upstream_id end

---@param gap Span
function gaps.is_for_input(gap) return string.find(gap.value, "^input\t") ~= nil end

---@param tx Transaction
---@return Span?
function gaps.first_within(tx, rule_id, from, to)
  return spans.first_within(tx.keys.gaps .. rule_id, from, to)
end

--- The caller makes sure that the span is not covered.
---@param tx Transaction
---@param reason GapReason
function gaps.put(tx, rule_id, from, to, reason)
  spans.put(tx.keys.gaps .. rule_id, from, to, reason)
  call("SADD", tx.keys.gapped_rules, rule_id)
end

--- Returns whether there was a gap to cut.
---@param tx Transaction
function gaps.cut(tx, rule_id, from, to)
  local keys = tx.keys
  if not gaps.first_within(tx, rule_id, from, to) then return false end
  spans.put(keys.gaps .. rule_id, from, to, nil)
  local newest_failure = spans.last(keys.failures .. rule_id)
  if newest_failure and from <= newest_failure.from and newest_failure.to <= to then
    call("HDEL", keys.failing_rules, rule_id)
  end
  spans.put(keys.failures .. rule_id, from, to, nil)
  if call("EXISTS", keys.gaps .. rule_id) == 0 then
    call("SREM", keys.gapped_rules, rule_id)
    call("HDEL", keys.failing_rules, rule_id)
  end
  return true
end

--- The rule is failing until a run succeeds. Its newest failures keep their job and their error.
---@param tx Transaction
---@param job Job
---@param cause string
function gaps.note_failure(tx, job, cause)
  local run = job.run --[[@as Run]]
  local key = tx.keys.failures .. run.rule_id
  spans.put(key, run.window_start, run.window_end, job.id .. "\t" .. cause)
  call("ZREMRANGEBYRANK", key, "0", -FAILURES_KEPT - 1)
  if job.location == "failed" then call("HSET", tx.keys.failing_rules, run.rule_id, cause) end
end

return gaps
