-- find_denied: which of these commands this user may not run on duetime's keys
-- ARGV     command names
-- Returns  [names]
-- flags: no-writes
local key, denied = keys.jobs, {}
local SPECIAL = {
  TIME = {},
  XGROUP = { "CREATE", key, "group", "0" },
  XREADGROUP = { "GROUP", "group", "any", "STREAMS", key, ">" },
  ZUNIONSTORE = { key, "1", key },
}

-- The server checks the number of arguments first, so longer lists are tried until one fits.
local function is_allowed(name)
  local arguments = SPECIAL[name] or { key }
  for _ = 1, 5 do
    local is_well_formed, verdict = pcall(redis.acl_check_cmd, name, unpack(arguments))
    if is_well_formed then return verdict end
    arguments[#arguments + 1] = key
  end
  return true
end

for _, name in ipairs(ARGV) do
  if not is_allowed(name) then denied[#denied + 1] = name end
end
return denied
