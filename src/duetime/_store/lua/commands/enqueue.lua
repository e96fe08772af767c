--- Stores new jobs. For each there are two blobs: its route, and its record without the due time.
--- A job with extras goes on with its packed Terms, and its arguments if they are kept apart.
--- A route is the kind of its due time, that time, and the name of its lane.
local lanes = require("jobs.lanes")
local location = require("jobs.location")
local ready = require("jobs.ready")
local records = require("jobs.records")
local schedule = require("jobs.schedule")
local transaction = require("runtime.transaction")

local call = redis.call

---@class Terms What a job asks for beside its record.
---@field replace? boolean
---@field caller? string The id of the job that enqueues it.
---@field parents? string[]
---@field has_more? boolean More parents follow, through `add_parents`.

---@class Stretch Jobs in a row that need nothing but their lane, and are stored together.
---@field fields string[] Ids and records in turn.
---@field lanes {lane: Lane, ids?: string[], scored?: string[], earliest: number}[]

---@param stretch Stretch
local function store(tx, stretch)
  if #stretch.fields == 0 then return end
  call("HSET", tx.keys.jobs, unpack(stretch.fields))
  for _, part in ipairs(stretch.lanes) do
    if part.ids then ready.add(tx, part.lane, part.ids) end
    if part.scored then schedule.add(tx, part.lane, part.scored, part.earliest) end
  end
  stretch.fields, stretch.lanes = {}, {}
end

--- What `location.add` does, for a job of a stretch.
---@param stretch Stretch
---@param lane Lane
local function add(tx, stretch, id, record, lane, due)
  local fields, part = stretch.fields, stretch.lanes[lane]
  local count = #fields
  fields[count + 1], fields[count + 2] = id, record
  if not part then
    part = { lane = lane, earliest = math.huge, is_overdue = schedule.is_overdue(tx, lane) }
    stretch.lanes[lane], stretch.lanes[#stretch.lanes + 1] = part, part
  end
  -- A job for now skips the sorted set, unless it would overtake jobs that are overdue there.
  if due <= tx.now and not part.is_overdue then
    local ids = part.ids or {}
    part.ids, ids[#ids + 1] = ids, id
  else
    local scored = part.scored or {}
    part.scored, part.earliest = scored, math.min(due, part.earliest)
    scored[#scored + 1] = string.format("%d", due)
    scored[#scored + 1] = id
  end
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
  if terms.parents then
    records.save_record(tx, job)
    if not require("flow.dependencies").add(tx, job, terms.parents, terms.has_more) then return end
  end
  location.add(tx, job)
end

---@param tx Transaction
---@param request {count: integer, parents?: string[]} `parents` has those of all the jobs.
---@param blobs string[]
---@return {first?: integer, others?: table<string, string>, missing_parent?: string}
---  `first` is the first job's number. `others` maps a new job's id to the one that stands for it.
return function(tx, request, blobs)
  local missing = request.parents and require("flow.dependencies").find_missing(tx, request.parents)
  if missing then return { missing_parent = missing } end

  local first = transaction.reserve_numbers(tx, request.count)
  local stretch, reply, at = { fields = {}, lanes = {} }, { first = first }, 1
  local route, lane, due, head
  for number = first, first + request.count - 1 do
    if blobs[at] ~= route then
      route = blobs[at]
      local kind, ms, name_at = struct.unpack(">c1i8", route)
      lane, due = lanes.get(tx, string.sub(route, name_at)), records.due_time(tx, kind, ms)
      head = records.head(due)
    end
    local id, record = records.id(number), head .. blobs[at + 1]
    at = at + 2
    if records.has_extras(record) then
      local job, terms = records.new(id, record), cmsgpack.unpack(blobs[at])
      local payload = job.extras.size and blobs[at + 1]
      at = at + (payload and 2 or 1)
      store(tx, stretch) -- first, to keep the jobs in order
      local other_id = add_with_terms(tx, job, terms, payload)
      if other_id then
        reply.others = reply.others or {}
        reply.others[id] = other_id
      end
    else
      add(tx, stretch, id, record, lane, due)
    end
  end
  store(tx, stretch)
  return reply
end
