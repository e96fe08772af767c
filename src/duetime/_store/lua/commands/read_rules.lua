--- The first of these rules, as many as fit in a call. Their gaps are brought up to date first, so
--- this may write.
local coverage = require("rules.coverage")
local gaps = require("rules.gaps")
local manual = require("rules.manual")
local packing = require("runtime.packing")
local rules = require("rules.rules")
local transaction = require("runtime.transaction")

local MOST_MANUAL_RUNS, ITEMS_PER_STEP = 1000, 10

--- A rule that this one runs after, and that does not fire.
---@param rule Rule
local function absent_upstream(tx, rule)
  for _, id in ipairs(rule.after) do
    if not rules.is_live(tx, rules.get(tx, id)) then return id end
  end
end

--- A packed StoredRule (see _store/rules.py).
---@param rule Rule
local function describe(tx, rule, with_gaps)
  local found = {
    state = rules.state(tx, rule),
    gap_count = gaps.count(tx, rule.id),
    gaps = with_gaps and gaps.all(tx, rule.id) or {},
    manual_runs = manual.first(tx, rule, MOST_MANUAL_RUNS),
    absent_upstream = absent_upstream(tx, rule),
  }
  transaction.spend(tx, 1 + (#found.gaps + #found.manual_runs) / ITEMS_PER_STEP)
  return packing.map(found, { definition = rule.packed })
end

--- The reply has `now`, and `rules`, with nil for one that does not exist. If it has
--- `missing_timetables`, the client fills those and asks again.
---@param tx Transaction
---@param request {rule_ids: string[], with_gaps: boolean}
return function(tx, request)
  local found, missing = {}, {}
  for at, id in ipairs(request.rule_ids) do
    local rule = rules.get(tx, id)
    if rule and not coverage.record_gaps(tx, rule) then
      missing[#missing + 1] = tx.missing_timetable
    end
    found[at] = rule and describe(tx, rule, request.with_gaps) or packing.NIL
    if tx.steps_left <= 0 then break end
  end
  return packing.map(
    { now = tx.now, missing_timetables = missing },
    { rules = packing.array(found) }
  )
end
