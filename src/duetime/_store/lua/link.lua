-- link: gives a new job more parents than one enqueue carries
-- ARGV     1 receipt, 2 job id, 3 [parent ids], 4 "more" if others follow
-- Returns  nil, or the id of a parent that does not exist; then the job is gone
return lib.once.apply(function()
  local parents = cmsgpack.unpack(ARGV[3])
  local missing = lib.dependents.find_missing(parents)
  if missing then
    lib.dependents.abandon(ARGV[2])
  else
    lib.dependents.link_more(ARGV[2], parents, ARGV[4] == "more")
  end
  return missing or false
end)
