-- enqueue: new -> scheduled or ready
-- ARGV     1 receipt, 2 number of jobs; then for each its route (due kind, due ms, lane name), its
--          record without the due time, and its arguments if they are kept apart
-- Returns  the number of the first job; the others follow it
-- include: once jobs
local function enqueue()
  local count = tonumber(ARGV[2])
  local first = reserve_job_numbers(count)
  local records, arrivals, order = {}, {}, {}
  local at, route, due, head, arriving = 3, nil, nil, nil, nil

  for i = 1, count do
    if ARGV[at] ~= route then
      route = ARGV[at]
      local kind, ms, name_at = struct.unpack(">c1i8", route)
      local lane = get_lane(string.sub(route, name_at))
      due = due_time(kind, ms)
      head, arriving = record_head(due), arrivals[lane]
      if not arriving then
        arriving = { lane = lane, ids = {}, scored = {}, earliest = math.huge }
        arrivals[lane], order[#order + 1] = arriving, arriving
      end
      -- A job for now skips the sorted set, unless it would overtake jobs that are overdue there.
      if due <= now and arriving.is_overdue == nil then arriving.is_overdue = is_overdue(lane) end
    end

    local id, record = job_id(first + i - 1), head .. ARGV[at + 1]
    records[2 * i - 1], records[2 * i] = id, record
    at = at + 2
    if string.byte(record, EXTRAS_AT) ~= NIL_BYTE then
      local job = parse_job(id, record)
      arm_expiry(job)
      if job.extras.size then
        call("HSET", keys.payloads, id, ARGV[at])
        at = at + 1
      end
    end

    if due <= now and not arriving.is_overdue then
      arriving.ids[#arriving.ids + 1] = id
    else
      local scored = arriving.scored
      scored[#scored + 1] = due
      scored[#scored + 1] = id
      if due < arriving.earliest then arriving.earliest = due end
    end
  end

  call("HSET", keys.jobs, unpack(records))
  for _, arrived in ipairs(order) do
    if #arrived.ids > 0 then make_ready(arrived.lane, arrived.ids) end
    if #arrived.scored > 0 then schedule(arrived.lane, arrived.scored, arrived.earliest) end
  end
  ring_bells()
  return first
end

return once(enqueue)
