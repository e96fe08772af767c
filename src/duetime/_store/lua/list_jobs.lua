-- list_jobs: one page of the jobs that match a filter. It may be short, or even empty.
-- ARGV     1 {status, task, queue, rule_id, search}, 2 the cursor or "", 3 the size of the page
-- Returns  [the next cursor or nil, each job's description (see reading)]
-- flags: no-writes
local MOST_EXAMINED, MOST_BYTES = 1000, 4 * 2 ^ 20
local filter, size = cmsgpack.unpack(ARGV[1]), tonumber(ARGV[3])
local cursor = ARGV[2] == "" and {} or cmsgpack.unpack(ARGV[2])
local next_item = lib.listing.open(filter.status, filter.queue, cursor)

local function mentions(job, text)
  local errors = call("HGET", keys.errors, job.id) or ""
  return job.id == text or string.find(job.record, text, 1, true) or string.find(errors, text, 1, true)
end

local function matches(job, item)
  return (not item[3] or lib.retention.is_current(job, item[3], item[4]))
    and (item[3] or job.status == "open")
    and (not filter.task or job.task == filter.task)
    and (not filter.queue or job.queue == filter.queue)
    and (not filter.rule_id or (job.extras.run and job.extras.run[1] == filter.rule_id))
    and (not filter.search or mentions(job, filter.search))
end

local found, open_ids, seen, bytes, is_over = {}, {}, {}, 0, false
for _ = 1, MOST_EXAMINED do
  local item = next_item()
  is_over = not item
  if is_over then break end
  local job = not seen[item[1]] and lib.jobs.load(item[1])
  if job and matches(job, item) then
    seen[job.id], found[#found + 1] = true, job
    if job.status == "open" then open_ids[#open_ids + 1] = job.id end
    bytes = bytes + #job.record + call("HSTRLEN", keys.errors, job.id)
    if #found == size or bytes > MOST_BYTES then break end
  end
end

local reply = { not is_over and cmsgpack.pack(cursor) }
if reply[1] and not next_item() then reply[1] = false end
local claims = lib.workers.find_claims(open_ids)
for _, job in ipairs(found) do
  local description = lib.reading.describe(job, claims[job.id])
  if not filter.status or description[2] == filter.status then reply[#reply + 1] = description end
end
return reply
