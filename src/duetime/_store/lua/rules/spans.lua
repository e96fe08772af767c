--- A sorted set that gives a value to spans of time. Spans never overlap, and neighbours with one
--- value merge. A member packs its span's start and value, and its score is the span's end.
local collections = require("runtime.collections")
local transaction = require("runtime.transaction")

local call = redis.call
local spans = { NEVER = 2 ^ 52 }

local READ_BATCH, READS_PER_STEP = 500, 10

---@class Span
---@field from integer
---@field to integer
---@field value? any

---@return Span?
local function parse(member, score)
  if not member then return nil end
  local from, value = cmsgpack.unpack(member)
  return { from = from, to = score + 0, value = value }
end

--- The members and scores, in turn, of the first `count` spans that end after `at`.
local function read(key, at, count)
  return call("ZRANGEBYSCORE", key, at + 1, "+inf", "WITHSCORES", "LIMIT", "0", count)
end

--- The first `count` spans that end after `at`.
---@return Span[]
function spans.after(key, at, count)
  local parsed = {}
  for member, score in collections.pairs(read(key, at, count)) do
    parsed[#parsed + 1] = parse(member, score)
  end
  return parsed
end

--- The first span that overlaps from..to.
---@return Span?
function spans.first_within(key, from, to)
  local span = parse(unpack(read(key, from, "1")))
  return span and span.from < to and span or nil
end

---@return Span?
function spans.last(key) return parse(unpack(call("ZRANGE", key, "-1", "-1", "WITHSCORES"))) end

---@class SomeSpans
---@field spans Span[]
---@field has_more boolean

--- The first of the spans that overlap from..to.
---@param tx Transaction
---@return SomeSpans
function spans.some(tx, key, from, to)
  local count = math.min(call("ZCOUNT", key, from + 1, to) + 1, READ_BATCH)
  local found = spans.after(key, from, count)
  if #found > 0 and found[#found].from >= to then found[#found] = nil end
  transaction.spend(tx, #found / READS_PER_STEP)
  return { spans = found, has_more = #found == READ_BATCH }
end

local function add(key, from, to, value) call("ZADD", key, to, cmsgpack.pack(from, value)) end

--- Gives from..to this value. Nil cuts it out.
function spans.put(key, from, to, value)
  local member, score, second, its_score = unpack(read(key, from - 1, "2"))
  local left = parse(member, score)
  local inner = left
  if left and left.to == from then inner = parse(second, its_score) end
  if inner and inner.from <= to then
    local following = inner.to > to and inner or parse(unpack(read(key, to, "1")))
    local right = following and following.from <= to and following
    call("ZREMRANGEBYSCORE", key, from + 1, right and right.to or to)
    if inner.from < from then add(key, inner.from, from, inner.value) end
    if right and right.value == value then
      to = right.to
    elseif right then
      add(key, to, right.to, right.value)
    end
  end
  -- With the start and value of its left neighbour it is the same member, which only gets longer.
  if left and left.from < from and left.value == value then from = left.from end
  if value ~= nil then add(key, from, to, value) end
end

return spans
