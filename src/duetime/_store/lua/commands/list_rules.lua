--- Some rule ids, sorted as text.
local collections = require("runtime.collections")
local rules = require("rules.rules")

local call = redis.call

local SEARCH_BATCH = 1000

---@class ListRequest
---@field prefix string
---@field after? string
---@field size integer
---@field tag? string
---@field upstream? string Only rules that run after this one.
---@field is_unwell? boolean Leaves out most of those whose health is "ok".

--- One that is overdue on the agenda, or in neither index, may have gaps that are not recorded yet.
local function keep_unwell(tx, ids)
  local keys, items, kept = tx.keys, {}, {}
  for at, id in ipairs(ids) do
    items[at] = rules.item(id)
  end
  local has_gaps = call("SMISMEMBER", keys.gapped_rules, unpack(ids))
  local late_at = call("ZMSCORE", keys.late_rules, unpack(ids))
  local due_at = call("ZMSCORE", keys.agenda, unpack(items))
  for at, id in ipairs(ids) do
    local since = math.min(tonumber(late_at[at]) or math.huge, tonumber(due_at[at]) or math.huge)
    kept[#kept + 1] = (has_gaps[at] == 1 or since <= tx.now or since == math.huge) and id or nil
  end
  return kept
end

--- `cursor` is the `after` of the next part, if there may be one.
---@param tx Transaction
---@param request ListRequest
---@return {ids: string[], cursor?: string}
return function(tx, request)
  local keys, size = tx.keys, request.size
  local key = request.tag and keys.tagged .. request.tag
    or request.upstream and keys.readers .. request.upstream
    or keys.rule_index
  local count = request.is_unwell and SEARCH_BATCH or size + 1
  local seen = collections.with_prefix(key, request.prefix, request.after, count)
  local ids = request.is_unwell and #seen > 0 and keep_unwell(tx, seen) or seen
  if #ids > size then return { ids = { unpack(ids, 1, size) }, cursor = ids[size] } end
  return { ids = ids, cursor = #seen == count and seen[count] or nil }
end
