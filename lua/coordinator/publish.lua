-- Writes profiles' figures, if the writer still leads. Checking in the same step is what keeps a
-- coordinator that was frozen from overwriting its successor.
--
-- KEYS   the coordinator's key; then for each profile its metrics hash, its history and its scale lists
-- ARGV   the term, how many points a history keeps; then for each profile a JSON object of
--          fields  names and values in turn
--          point   a line for the history, or ""
--          scale   the length of each scale list
-- Reply  1, or 0 if the writer no longer leads
-- Cost   O(fields + change in the lists)
local clock = require("lib.clock")

local term, ends = string.match(redis.call("GET", KEYS[1]) or "- 0 0", "%S+ (%d+) (%d+)")
if term ~= ARGV[1] or tonumber(ends) <= clock.ms then
  return 0
end

local next_key = 2
for i = 3, #ARGV do
  local figures = cjson.decode(ARGV[i])
  local metrics, history = KEYS[next_key], KEYS[next_key + 1]
  redis.call("DEL", metrics)
  for first = 1, #figures.fields, 2000 do
    redis.call("HSET", metrics, unpack(figures.fields, first, math.min(first + 1999, #figures.fields)))
  end
  if figures.point ~= "" then
    redis.call("RPUSH", history, figures.point)
    redis.call("LTRIM", history, -ARGV[2], -1)
  end
  for j, length in ipairs(figures.scale) do
    local list = KEYS[next_key + 1 + j]
    local had = redis.call("LLEN", list)
    if had > length then
      redis.call("RPOP", list, had - length)
    end
    for number = had + 1, length do
      redis.call("RPUSH", list, number)
    end
  end
  next_key = next_key + 2 + #figures.scale
end
return 1
