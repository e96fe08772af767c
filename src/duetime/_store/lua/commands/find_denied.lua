--- Which of these server commands this user may not run on duetime's keys.

local function arguments_for(name, key)
  if name == "TIME" then return {} end
  return name == "RENAME" and { key, key } or { key }
end

--- The server checks the number of arguments first, so longer lists are tried until one fits.
local function is_allowed(name, key)
  local arguments = arguments_for(name, key)
  for _ = 1, 5 do
    local is_well_formed, verdict = pcall(redis.acl_check_cmd, name, unpack(arguments))
    if is_well_formed then return verdict end
    arguments[#arguments + 1] = key
  end
  return true
end

---@param tx Transaction
---@param request {names: string[]}
---@return {names: string[]}
return function(tx, request)
  local denied = {}
  for _, name in ipairs(request.names) do
    if not is_allowed(name, tx.keys.jobs) then denied[#denied + 1] = name end
  end
  return { names = denied }
end
