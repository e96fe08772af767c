-- read_group: a group at one instant
-- ARGV     1 group id, 2 how much: "status", "backfills", or "entries"
-- Returns  [group, [backfills], ids of the runs that workers have, ranges, failed entries,
--          entries to be redone], or nil
-- flags: no-writes
local key, extent = keys.group .. ARGV[1], ARGV[2]
local group = call("HGET", key, "group")
if not group then return false end
local reply = { group, {}, {}, "", {}, {} }
if extent == "status" then return reply end

local out = {}
for number = 1, cmsgpack.unpack(group).size do
  reply[2][number] = call("HGET", key, lib.groups.place(number))
  for _, run in ipairs(cmsgpack.unpack(reply[2][number]).out) do
    out[#out + 1] = run[1]
  end
end
for id in pairs(lib.workers.find_claims(out)) do
  reply[3][#reply[3] + 1] = id
end
if extent == "entries" then
  reply[4] = call("GET", key .. ":ranges")
  reply[5], reply[6] = call("ZRANGE", key .. ":failed", 0, -1), call("ZRANGE", key .. ":redo", 0, -1)
end
return reply
