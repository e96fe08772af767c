--- Rules that run after each other in a circle could never run. Most are refused. One that the
--- code of two apps closes cannot be, so its rules are marked.
local rules = require("rules.rules")

local cycles = {}

--- Returns the ids on the way to a cycle that new definitions would close, and around it.
---@param tx Transaction
---@param new_after table<string, string[]> The `after` of each new definition.
---@param is_counted? fun(stored: Rule): boolean Which of the stored rules count. By default, all.
---@return string[]?
function cycles.find(tx, new_after, is_counted)
  local function after_of(id)
    if new_after[id] then return new_after[id] end
    local rule = rules.get(tx, id)
    return rule and (not is_counted or is_counted(rule)) and rule.after or {}
  end

  local visits = {} ---@type table<string, "open"|"done">
  for start in pairs(new_after) do
    local path, next_edge = { start }, { 1 }
    while #path > 0 do
      local id = path[#path]
      local upstream = visits[id] ~= "done" and after_of(id)[next_edge[#path]]
      visits[id], next_edge[#path] = upstream and "open" or "done", next_edge[#path] + 1
      if upstream then
        path[#path + 1] = upstream
        next_edge[#path] = 1
        if visits[upstream] == "open" then return path end
      else
        path[#path] = nil
      end
    end
  end
end

local function mark_from(tx, id)
  local rule = rules.get(tx, id)
  local may_be_on_one = rule and #rule.after > 0 and rules.has_readers(tx, id)
  local path = rule and may_be_on_one and cycles.find(tx, { [id] = rule.after })
  if not path then return end
  while path[1] ~= path[#path] do
    table.remove(path, 1)
  end
  for _, member in ipairs(path) do
    rules.state(tx, assert(rules.get(tx, member))).cycle = path
    rules.tell_followers(tx, member)
  end
end

--- For a rule that has been stored or deleted.
---@param tx Transaction
---@param id string
---@param old_cycle? string[] The one that it was on.
function cycles.mark(tx, id, old_cycle)
  for _, member in ipairs(old_cycle or {}) do
    local rule = rules.get(tx, member)
    if rule then rules.state(tx, rule).cycle = nil end
  end
  for _, member in ipairs(old_cycle or { id }) do
    local rule = rules.get(tx, member)
    if rule and not rules.state(tx, rule).cycle then mark_from(tx, member) end
  end
end

return cycles
