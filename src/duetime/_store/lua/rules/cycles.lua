--- Rules that run after each other in a circle could never run.
local rules = require("rules.rules")

local cycles = {}

--- Returns the ids on a cycle that new definitions would close, if there is one.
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

return cycles
