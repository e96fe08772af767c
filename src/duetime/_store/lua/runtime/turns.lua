--- Sorted sets of lanes, in the order in which they are served: by priority, and then the one
--- that was served least recently. A lane's score there is its rank.
local call = redis.call
local turns = { TOP_PRIORITY = 100 }

-- After so many jobs have passed a lower priority over, one is taken from it.
turns.PASSES_PER_AGED_JOB = 15

local TURNS_PER_PRIORITY = 2 ^ 44

--- The rank that goes before all others of this priority.
---@param priority integer
function turns.first_rank(priority) return (turns.TOP_PRIORITY - priority) * TURNS_PER_PRIORITY end

--- A rank behind all others of this priority.
---@param tx Transaction
---@param priority integer
function turns.last_rank(tx, priority)
  local turn = (tx.summary.last_turn or 0) + 1
  tx.summary.last_turn = turn
  return turns.first_rank(priority) + turn
end

--- Whether rank `a` was given out before `b`, whatever their priorities.
function turns.is_older(a, b) return a % TURNS_PER_PRIORITY < b % TURNS_PER_PRIORITY end

--- Of the lanes below a priority, the one served least recently. Only the head of each priority
--- can be it.
---@param key string
---@param priority integer
---@param lowest? integer Lanes of a lower priority than this do not count.
---@return string? lane_name
---@return number rank
function turns.longest_passed_over(key, priority, lowest)
  local oldest, oldest_rank = nil, 0
  local from, to = turns.first_rank(priority - 1), lowest and turns.first_rank(lowest - 1) - 1
  while true do
    local name, score =
      unpack(call("ZRANGEBYSCORE", key, from, to or "+inf", "WITHSCORES", "LIMIT", "0", "1"))
    local rank = tonumber(score)
    if not rank then return oldest, oldest_rank end
    if not oldest or turns.is_older(rank, oldest_rank) then
      oldest, oldest_rank = name, rank
    end
    from = rank - rank % TURNS_PER_PRIORITY + TURNS_PER_PRIORITY
  end
end

return turns
