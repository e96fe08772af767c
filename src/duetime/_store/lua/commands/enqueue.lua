--- Stores new jobs. For each there are two blobs: its route, and its record without the due time.
--- A job with extras goes on with its packed Terms, and its arguments if they are kept apart.
--- A route is the kind of its due time, that time, and the name of its lane.
local lanes = require("jobs.lanes")
local location = require("jobs.location")
local packing = require("runtime.packing")
local ready = require("jobs.ready")
local records = require("jobs.records")
local schedule = require("jobs.schedule")
local transaction = require("runtime.transaction")

local call, byte = redis.call, string.byte

local NIL_BYTE = byte(packing.NIL)

---@class Terms What a job asks for beside its record.
---@field replace? boolean
---@field caller? string The id of the job that enqueues it.
---@field aliases? string[] Other names of its task, which no worker need have declared yet.
---@field parents? string[]
---@field has_more? boolean More parents follow, through `add_parents`.

---@return Lane lane
---@return integer due
local function parse_route(tx, route)
  local kind, ms, name_at = struct.unpack(">c1i8", route)
  return lanes.get(tx, string.sub(route, name_at)), records.due_time(tx, kind, ms)
end

--- Whether the job's extras, which its blob begins with, are nil.
local function is_plain(blob) return byte(blob) == NIL_BYTE end

--- What `location.add` does, for the plain jobs from blobs[at] on, with a command for each key.
--- Returns how many there were.
local function add_plain(tx, blobs, at, number)
  local fields, count = {}, 0
  local route, lane, due, head, ids, scored, by_lane
  while blobs[at] and is_plain(blobs[at + 1]) do
    if blobs[at] ~= route then
      route, ids, scored = blobs[at], nil, nil
      lane, due = parse_route(tx, route)
      head = records.head(due)
    end
    local id, record = records.id(number + count), head .. blobs[at + 1]
    count, at = count + 1, at + 2
    fields[2 * count - 1], fields[2 * count] = id, record

    -- A job for now skips the sorted set, unless it would overtake jobs that are overdue there.
    if ids or not scored and due <= tx.now and not schedule.is_overdue(tx, lane) then
      ids = ids or ready.arrivals(tx, lane)
      ids[#ids + 1] = id
    else
      by_lane = by_lane or {}
      scored = by_lane[lane] or { earliest = due }
      by_lane[lane], scored.earliest = scored, math.min(due, scored.earliest)
      scored[#scored + 1] = string.format("%d", due)
      scored[#scored + 1] = id
    end
  end
  if count > 0 then call("HSET", tx.keys.jobs, unpack(fields)) end
  if not by_lane then return count end
  for its_lane, its_scored in pairs(by_lane) do
    schedule.add(tx, its_lane, its_scored, its_scored.earliest)
  end
  return count
end

--- Returns the id of the job that stands for this one, if one does.
---@param job Job
---@param terms Terms
---@param payload? string
---@return string?
local function add_with_terms(tx, job, terms, payload)
  local other_id = job.extras.key and require("flow.unique").resolve(tx, job, terms, payload)
  if other_id then return other_id end
  if payload then call("HSET", tx.keys.payloads, job.id, payload) end
  if job.order then require("flow.order").join(tx, job) end
  if terms.parents then
    records.save_record(tx, job)
    if not require("flow.dependencies").add(tx, job, terms.parents, terms.has_more) then return end
  end
  location.add(tx, job)
end

--- The reply is the first job's number if that says all. Else it is a map, in which `others` gives
--- the id that stands for a new job's. With a `missing_parent`, nothing is stored.
---@param tx Transaction
---@param request integer|{count: integer, parents: string[]} How many jobs, and all their parents.
---@param blobs string[]
---@return string|{first?: integer, others?: table<string, string>, missing_parent?: string}
return function(tx, request, blobs)
  if type(request) == "table" then
    local missing = require("flow.dependencies").find_missing(tx, request.parents)
    if missing then return { missing_parent = missing } end
    request = request.count
  end

  local first = transaction.reserve_numbers(tx, request)
  local number, at, others = first, 1, nil
  while blobs[at] do
    if not is_plain(blobs[at + 1]) then
      local record = records.head((select(2, parse_route(tx, blobs[at])))) .. blobs[at + 1]
      local job, terms = records.new(records.id(number), record), cmsgpack.unpack(blobs[at + 2])
      local payload = job.extras.size and blobs[at + 3]
      local other_id = add_with_terms(tx, job, terms, payload)
      if other_id then
        others = others or {}
        others[job.id] = other_id
      end
      number, at = number + 1, at + (payload and 4 or 3)
    else
      local count = add_plain(tx, blobs, at, number)
      number, at = number + count, at + 2 * count
    end
  end
  return others and { first = first, others = others } or cmsgpack.pack(first)
end
