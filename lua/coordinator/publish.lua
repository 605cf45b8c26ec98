-- Writes profiles' metrics, if the writer still leads. Checking in the same step is what keeps a
-- coordinator that was frozen from overwriting its successor.
--
-- Keys   the coordinator's key; then for each profile its metrics hash, its history and its scale lists
-- Args   term
--        points_kept    by a history
-- Lists  publications   for each profile a JSON object of
--                         fields  names and values in turn
--                         point   a line for the history, or ""
--                         scale   the length of each scale list
-- Reply  written        set unless the writer no longer leads
-- Cost   O(fields + change in the lists)
local clock = require("core.clock")

local term, ends = string.match(redis.call("GET", KEYS[1]) or "- 0 0", "%S+ (%d+) (%d+)")
if term ~= args.term or tonumber(ends) <= clock.ms then
  return reply
end

local next_key = 2
for _, text in ipairs(lists.publications) do
  local publication = cjson.decode(text)
  local hash, history = KEYS[next_key], KEYS[next_key + 1]
  redis.call("DEL", hash)
  for first = 1, #publication.fields, 2000 do
    redis.call("HSET", hash, unpack(publication.fields, first, math.min(first + 1999, #publication.fields)))
  end
  if publication.point ~= "" then
    redis.call("RPUSH", history, publication.point)
    redis.call("LTRIM", history, -args.points_kept, -1)
  end
  for j, length in ipairs(publication.scale) do
    local list = KEYS[next_key + 1 + j]
    local had = redis.call("LLEN", list)
    if had > length then
      redis.call("RPOP", list, had - length)
    end
    for number = had + 1, length do
      redis.call("RPUSH", list, number)
    end
  end
  next_key = next_key + 2 + #publication.scale
end
reply.written = true
return reply
