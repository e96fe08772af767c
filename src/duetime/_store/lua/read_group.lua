-- read_group: a group at one instant
-- ARGV     1 group id, 2 how much: "status", "backfills", or "failures" for those too
-- Returns  [group, [place, backfill, ...], ids of the runs that workers have, failures], or nil
-- flags: no-writes
-- include: workers
local key = keys.group .. ARGV[1]
local group = call("HGET", key, "group")
if not group then return false end
if ARGV[2] == "status" then return { group, {}, {}, {} } end

local fields, backfills, out, running = call("HGETALL", key), {}, {}, {}
for i = 1, #fields, 2 do
  if fields[i] ~= "group" then
    backfills[#backfills + 1] = fields[i]
    backfills[#backfills + 1] = fields[i + 1]
    out[#out + 1] = cmsgpack.unpack(fields[i + 1]).job
  end
end
for id in pairs(find_claims(out)) do
  running[#running + 1] = id
end
return { group, backfills, running, ARGV[2] == "failures" and call("HVALS", key .. ":failures") or {} }
