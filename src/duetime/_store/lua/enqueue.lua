-- enqueue: new -> scheduled, ready or waiting
-- ARGV     1 receipt, 2 number of jobs, 3 [every parent's id]; then for each job its route (due
--          kind, due ms, lane name) and its record without the due time. A job with extras goes on
--          with its request (see admission), and its arguments if they are kept apart.
-- Returns  [the first job's number, then index and id of each job that another stands for], or the
--          id of a parent that does not exist, with nothing stored
local jobs, lanes = lib.jobs, lib.lanes
local records, arrivals = {}, {}

local function flush()
  if #records == 0 then return end
  call("HSET", keys.jobs, unpack(records))
  for _, arrived in ipairs(arrivals) do
    if #arrived.ids > 0 then lanes.make_ready(arrived.lane, arrived.ids) end
    if #arrived.scored > 0 then lanes.schedule(arrived.lane, arrived.scored, arrived.earliest) end
  end
  records, arrivals = {}, {}
end

local function arrivals_in(lane)
  if not arrivals[lane] then
    -- A job for now skips the sorted set, unless it would overtake jobs that are overdue there.
    local is_overdue = lanes.is_overdue(lane)
    arrivals[lane] = { lane = lane, ids = {}, scored = {}, earliest = math.huge, is_overdue = is_overdue }
    arrivals[#arrivals + 1] = arrivals[lane]
  end
  return arrivals[lane]
end

local function add(id, record, lane, due)
  local arriving, count = arrivals[lane] or arrivals_in(lane), #records
  records[count + 1], records[count + 2] = id, record
  if due <= now and not arriving.is_overdue then
    arriving.ids[#arriving.ids + 1] = id
  else
    local scored = arriving.scored
    scored[#scored + 1] = string.format("%d", due)
    scored[#scored + 1] = id
    if due < arriving.earliest then arriving.earliest = due end
  end
end

-- Returns the id that the caller gets.
local function add_with_extras(job, lane, request, payload)
  if job.extras.key or job.extras.limit or request.parents then
    flush()
    return lib.admission.admit(job, payload, request)
  end
  if payload then call("HSET", keys.payloads, job.id, payload) end
  lib.placing.arm_expiry(job)
  add(job.id, job.record, lane, job.history.due)
  return job.id
end

return lib.once.apply(function()
  local missing = ARGV[3] ~= "" and lib.dependents.find_missing(cmsgpack.unpack(ARGV[3]))
  if missing then return missing end

  local count = tonumber(ARGV[2])
  local first = reserve_job_numbers(count)
  local reply, at = { first }, 4
  local route, lane, due, head
  for i = 1, count do
    if ARGV[at] ~= route then
      route = ARGV[at]
      local kind, ms, name_at = struct.unpack(">c1i8", route)
      lane, due = lanes.get(string.sub(route, name_at)), jobs.due_time(kind, ms)
      head = jobs.record_head(due)
    end
    local id, record = jobs.id(first + i - 1), head .. ARGV[at + 1]
    if string.byte(record, jobs.EXTRAS_AT) == jobs.NIL_BYTE then
      add(id, record, lane, due)
      at = at + 2
    else
      local job = jobs.parse(id, record)
      local payload = job.extras.size and ARGV[at + 3]
      local given_id = add_with_extras(job, lane, cmsgpack.unpack(ARGV[at + 2]), payload)
      if given_id ~= id then
        reply[#reply + 1] = i - 1
        reply[#reply + 1] = given_id
      end
      at = at + (payload and 4 or 3)
    end
  end
  flush()
  return reply
end)
