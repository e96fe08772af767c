-- read_stats: the statistics of the namespace
-- Returns  [now, the rings of periods, [queue, tally, ...], failed jobs, rules, rules with gaps,
--          [the status of each unfinished group]]
-- flags: no-writes
return {
  now,
  call("GET", keys.periods) or "",
  call("HGETALL", keys.totals),
  tonumber(call("HGET", keys.meta, "failed_jobs")) or 0,
  call("HLEN", keys.rules),
  call("SCARD", keys.gapped_rules),
  call("HVALS", keys.open_groups),
}
