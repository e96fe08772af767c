-- Jobs that wait for other jobs. Each link is a blocker of the child, and marks the parent so that
-- its ending looks for links. A long list of parents comes in several requests.
local dependents = {}
local jobs, placing, agenda = lib.jobs, lib.placing, lib.agenda
local ID_LENGTH, TELL_BATCH = 14, 200
local PARENTS_REMEMBERED = 20 -- for a retry; its state is rewritten as each parent ends
local UNSEALED_FOR = 60 * 1000 -- then the client that was sending the parents has died

local function doom(child, parent_id, status)
  local message = "job " .. parent_id .. ", which it waited for, ended as " .. status
  jobs.record_error(child, { "DependencyFailed", message, "" })
  lib.finish.job(child, "cancelled")
end

-- Returns the first of these ids that is no job, if any.
function dependents.find_missing(parent_ids)
  for _, id in ipairs(parent_ids) do
    if call("HEXISTS", keys.jobs, id) == 0 then return id end
  end
end

-- For a child that is in no place. Returns false if it has been cancelled instead.
function dependents.link(child, parent_ids, has_more)
  local awaited = {}
  local is_few = #parent_ids <= PARENTS_REMEMBERED and not child.history.parents
  child.history.parents = is_few and awaited or "many"
  local failed_id, failed_as
  for _, id in ipairs(parent_ids) do
    local parent = jobs.load(id)
    local status = parent and parent.status or "trimmed"
    if status == "complete" then
      call("ZREM", keys.links, id .. child.id) -- one from before a retry, not yet told
    else
      awaited[#awaited + 1] = id
    end
    if status == "open" then
      call("ZADD", keys.links, "0", id .. child.id)
      placing.add_blocker(child, "job")
      if not parent.history.has_dependents then
        parent.history.has_dependents = true
        jobs.save(parent)
      end
    elseif status ~= "complete" then
      failed_id, failed_as = id, status
    end
  end
  if failed_id then
    doom(child, failed_id, failed_as)
    return false
  end
  if has_more then
    placing.add_blocker(child, "job")
    agenda.at("unsealed\t" .. child.id, now + UNSEALED_FOR)
  end
  if child.history.waits_for ~= "job" then child.history.parents = nil end
  return true
end

-- A job that was ended while it waited for others must wait for them again.
function dependents.why_no_retry(job)
  if call("ZSCORE", keys.agenda, "links\t" .. job.id .. job.status) then return "telling" end
  local parents = job.history.parents
  if parents == "many" then return "many_parents" end
  for _, id in ipairs(parents or {}) do
    local parent = jobs.load(id)
    if not parent or not (parent.status == "open" or parent.status == "complete") then return "parent" end
  end
end

local function load_waiting(id)
  local child = jobs.load(id)
  return child and child.status == "open" and child.history.waits_for == "job" and child
end

-- Links more parents to a child that `link` was told has more.
function dependents.link_more(child_id, parent_ids, has_more)
  agenda.drop("unsealed\t" .. child_id)
  local child = load_waiting(child_id)
  if not child then return end
  placing.withdraw(child)
  if dependents.link(child, parent_ids, has_more) then
    placing.place(child)
    placing.remove_blocker(child)
  end
end

-- The enqueue did not succeed, so the job goes without a trace.
function dependents.abandon(child_id)
  agenda.drop("unsealed\t" .. child_id)
  local child = load_waiting(child_id)
  if not child then return end
  placing.withdraw(child)
  lib.finish.job(child, "cancelled")
  jobs.erase({ child_id })
end

function dependents.parent_ended(parent)
  soon("links\t" .. parent.id .. parent.status)
end

local function forget_parent(child, id)
  local parents = child.history.parents
  for at = type(parents) == "table" and #parents or 0, 1, -1 do
    if parents[at] == id then table.remove(parents, at) end
  end
end

-- `ending` is the parent's id and then its status.
function dependents.tell(ending)
  local id, status = string.sub(ending, 1, ID_LENGTH), string.sub(ending, ID_LENGTH + 1)
  local links = call("ZRANGEBYLEX", keys.links, "(" .. id, "(" .. id .. "z", "LIMIT", 0, TELL_BATCH)
  for i, link in ipairs(links) do
    if i > 1 and not agenda.spend() then return soon("links\t" .. ending) end
    call("ZREM", keys.links, link)
    local child = load_waiting(string.sub(link, ID_LENGTH + 1))
    if child and status == "complete" then
      forget_parent(child, id)
      placing.remove_blocker(child)
    elseif child then
      placing.withdraw(child)
      doom(child, id, status)
    end
  end
  if #links == TELL_BATCH then soon("links\t" .. ending) end
end

return dependents
