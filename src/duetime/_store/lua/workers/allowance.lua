--- What a worker can take besides slots: turns for suspects, and bytes of large arguments.
--- A job for which it has nothing left waits in a lane of that kind, and holds up no other.
--- Only workers that have some of it left see that lane.
local suspects = require("workers.suspects")

local allowance = {}

---@class Allowance
---@field turns integer
---@field bytes integer The last job may overdraw them, so that any job fits an idle worker.

local ALL_TURNS = 8 -- _store/exchange.py has it too
local TURNS_NEEDED = { suspect = 1, quarantine = ALL_TURNS }

--- The kinds of lanes that are listed by their task alone.
allowance.KINDS = { "unknown", "large", "suspect", "quarantine" }

--- Whether a worker with so much left may take jobs from a lane of this kind.
---@param left Allowance
---@param kind LaneKind|""
function allowance.covers(left, kind)
  if kind == "large" then return left.bytes > 0 end
  return not TURNS_NEEDED[kind] or left.turns >= TURNS_NEEDED[kind]
end

--- Whether jobs in a lane of this kind use some of it up.
---@param kind LaneKind|""
function allowance.is_needed(kind) return kind == "large" or TURNS_NEEDED[kind] ~= nil end

--- The kind of lane that the job has to wait in, or nil if it may start.
---@param left Allowance
---@param job Job
---@return LaneKind?
function allowance.lacking(left, job)
  local kind = suspects.lane_kind(job)
  if kind and not allowance.covers(left, kind) then return kind end
  return job.extras.size and not allowance.covers(left, "large") and "large" or nil
end

---@param left Allowance
---@param job Job
function allowance.spend(left, job)
  left.turns = left.turns - (TURNS_NEEDED[suspects.lane_kind(job)] or 0)
  left.bytes = left.bytes - (job.extras.size or 0)
end

return allowance
