-- Reads published figures, with the time by which to judge their age.
--
-- KEYS   metrics hashes (100 at most)
-- Reply  the time in ms, then each hash's names and values, joined by line breaks
-- Cost   O(fields)
local reply = { require("lib.clock").ms }
for i, key in ipairs(KEYS) do
  reply[i + 1] = table.concat(redis.call("HGETALL", key), "\n")
end
return reply
