--- Catches Lua errors, and names the file and line where they were raised.
local errors = {}

local POSITION = "^@?user_%a+:(%d+): "
local LEVELS_TO_SEARCH = 6

--- The server sees the library as one file, and `line_numbers` says where each module begins.
local function locate(line)
  local file, first_line = "library", 0
  for name, its_first_line in pairs(require("line_numbers")) do
    if first_line < its_first_line and its_first_line <= line then
      file, first_line = name, its_first_line
    end
  end
  return string.format("%s:%d: ", file, line - first_line + 1)
end

--- Runs while the stack of the error is still there.
local function describe(problem)
  local message = type(problem) == "table" and problem.err or tostring(problem)
  -- The error of a server command has no position, so it gets that of the nearest Lua caller.
  for level = 3, LEVELS_TO_SEARCH do
    if string.match(message, POSITION) then break end
    message = select(2, pcall(error, message, level))
  end
  return (string.gsub(message, POSITION, function(line) return locate(tonumber(line)) end))
end

-- `xpcall` passes no arguments, and a closure for each call would be garbage.
local next_work, first, second, third, fourth, fifth

local function run_next() return next_work(first, second, third, fourth, fifth) end

--- Calls `work` with up to five arguments.
---@param work function
---@return boolean is_done
---@return any result What `work` returned, or the error's text.
function errors.try(work, a, b, c, d, e)
  next_work, first, second, third, fourth, fifth = work, a, b, c, d, e
  return xpcall(run_next, describe)
end

return errors
