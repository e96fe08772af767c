-- Stored rules. A definition is the array [fields, params]. The state has:
--   cursor           the live windows that end by then have run, are running or are gaps
--   accounted_until  the end of the last of those; `next_end` that of the next
--   out              {job id, window end or false} for each run that is a job; false if by hand
--   covered          spans ahead of the live runs that other runs have done
--   recent           the last runs; `created_at`; `has_followers` if rules wait for it
--   paused           why, if it is; `paused_at`; `is_undeclared` if that is why
--   owner            the worker whose declaration holds; `unowned_at` when it left;
--                    `ignored_since` when others began to serve its queue; `is_dormant`
local rules = {}
local loaded = {}

function rules.parse(packed)
  local params_at, definition = cmsgpack.unpack_one(packed, 1)
  definition.packed, definition.params = packed, string.sub(packed, params_at + 1)
  return definition
end

-- Returns the definition, or nil. `rules.state(rule)` has the rest.
function rules.get(id)
  if loaded[id] == nil then
    local packed = call("HGET", keys.rules, id)
    loaded[id] = packed and rules.parse(packed)
  end
  return loaded[id] or nil
end

function rules.state(rule)
  if not rule.state then
    rule.stored_state = call("HGET", keys.rule_states, rule.id)
    rule.state = cmsgpack.unpack(rule.stored_state)
  end
  return rule.state
end

-- A rule that was stored by a client, from its own code, is dormant until a worker declares it.
function rules.is_live(rule)
  return rule and rule.live and not rules.state(rule).is_dormant
end

-- `owner_id` is the worker whose declaration holds, or nil for a rule made at run time.
function rules.set_owner(rule, owner_id)
  local state = rules.state(rule)
  if state.is_dormant then
    state.cursor, state.is_dormant = now, nil
    soon("rule\t" .. rule.id)
  end
  state.owner, state.unowned_at, state.ignored_since = owner_id, nil, nil
  if state.is_undeclared then soon("owner\t" .. rule.id) end
end

on_commit(function()
  for id, rule in pairs(loaded) do
    local packed = rule and rule.state and cmsgpack.pack(rule.state)
    if packed and packed ~= rule.stored_state then call("HSET", keys.rule_states, id, packed) end
  end
end)

-- Rules that run after this one look again.
function rules.wake_followers(rule)
  local state = rules.state(rule)
  if state.has_followers then soon("wake\trule\t" .. rule.id) end
  state.has_followers = nil
end

-- Returns the ids on a cycle of `after` that these new definitions would close, if there is one.
-- Stored rules count only if `is_counted` says so.
function rules.find_cycle(definitions, is_counted)
  local given, visits = {}, {}
  for _, rule in ipairs(definitions) do
    given[rule.id] = rule
  end
  for _, start in ipairs(definitions) do
    local path, next_edge = { start.id }, { 1 }
    while #path > 0 do
      local id = path[#path]
      local rule = given[id] or rules.get(id)
      rule = rule and (given[id] or not is_counted or is_counted(rule)) and rule
      local upstream = visits[id] ~= "done" and rule and rule.after[next_edge[#path]]
      visits[id], next_edge[#path] = upstream and "open" or "done", next_edge[#path] + 1
      if not upstream then
        path[#path] = nil
      else
        path[#path + 1] = upstream
        next_edge[#path] = 1
        if visits[upstream] == "open" then return path end
      end
    end
  end
end

local function has_same_windows(a, b)
  return a.every == b.every and a.cron == b.cron and a.tz == b.tz and a.live == b.live
end

-- Stores a definition, and keeps the rule's pause, gaps and history.
function rules.define(new)
  local old = rules.get(new.id)
  if old and old.packed == new.packed then return old end
  if old then
    if not has_same_windows(old, new) then lib.coverage.close_schedule(old) end
    new.state, new.stored_state = rules.state(old), old.stored_state
  else
    stamp_format()
    new.state = { cursor = now, created_at = now, out = {}, recent = {} }
    call("ZADD", keys.rule_index, 0, new.id)
  end
  loaded[new.id] = new
  call("HSET", keys.rules, new.id, new.packed)
  if old then lib.runs.reroute(new) end
  rules.wake_followers(new)
  soon("rule\t" .. new.id)
  return new
end

function rules.define_dormant(new)
  if not rules.get(new.id) then rules.state(rules.define(new)).is_dormant = true end
end

function rules.delete(rule)
  local ids = {}
  for i, run in ipairs(rules.state(rule).out) do
    ids[i] = run[1]
  end
  rules.wake_followers(rule)
  loaded[rule.id] = false
  local claims = lib.workers.find_claims(ids)
  for _, id in ipairs(ids) do
    local job = not claims[id] and lib.jobs.load(id)
    if job then lib.control.cancel(job, claims) end
  end
  call("HDEL", keys.rules, rule.id)
  call("HDEL", keys.rule_states, rule.id)
  call("ZREM", keys.rule_index, rule.id)
  call("SREM", keys.gapped_rules, rule.id)
  call("UNLINK", keys.gaps .. rule.id)
  call("ZREM", keys.agenda, "rule\t" .. rule.id, "owner\t" .. rule.id)
end

return rules
