--- When a worker is to come back.
local timers = {}

local UPKEEP_EVERY = 100
local POLL_US, FIRST_BACKUP_US, MOST_TIMERS = 500000, 4000, 5

--- A step of the server's clock, either way, makes it due.
---@param tx Transaction
function timers.is_upkeep_due(tx)
  local since = tx.real_now - (tx.summary.tended_at or 0)
  return since < 0 or since >= UPKEEP_EVERY
end

--- Has the next call do the upkeep.
---@param tx Transaction
function timers.hasten_upkeep(tx)
  if not timers.is_upkeep_due(tx) then tx.summary.tended_at = tx.real_now - UPKEEP_EVERY end
end

--- When a job or an agenda item is next due. It is up to date after a flush.
---@param tx Transaction
---@return integer?
function timers.next_due(tx)
  local jobs, items = tx.summary.jobs_due_at, tx.summary.agenda_due_at
  return jobs and items and math.min(jobs, items) or jobs or items
end

--- How many other workers were told of this due time before this one.
local function count_earlier(tx, due_at, worker_id)
  local told = tx.summary.timers
  if not told or told.due_at ~= due_at then
    told = { due_at = due_at, workers = {} }
    tx.summary.timers = told
  end
  for at, id in ipairs(told.workers) do
    if id == worker_id then return at - 1 end
  end
  if #told.workers == MOST_TIMERS then return MOST_TIMERS end
  table.insert(told.workers, worker_id)
  return #told.workers - 1
end

--- The microseconds until the next due time, or nil if there is none.
--- If every idle worker woke for every job, a job would cost more the more workers there are. So
--- one worker is told the exact time, and the others back it up, ever later.
---@param tx Transaction
---@param worker_id? string Nil for a producer, which is always told the exact time.
---@return integer?
function timers.wait_us(tx, worker_id)
  local due_at = timers.next_due(tx)
  if not due_at then return nil end
  local wait = math.max(due_at * 1000 - tx.now_us, 0)
  if wait == 0 or wait > POLL_US or tx.has_test_clock or not worker_id then return wait end
  local earlier = count_earlier(tx, due_at, worker_id)
  return earlier == 0 and wait or wait + FIRST_BACKUP_US * 4 ^ (earlier - 1)
end

return timers
