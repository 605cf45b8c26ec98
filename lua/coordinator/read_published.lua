-- Reads published metrics, with the time by which to judge their age.
--
-- Keys   metrics hashes (100 at most)
-- Reply  now_ms
--        hashes   each one's names and values, joined by line breaks
-- Cost   O(fields)
local clock = require("core.clock")

local hashes = {}
for i, key in ipairs(KEYS) do
  hashes[i] = table.concat(redis.call("HGETALL", key), "\n")
end
reply.now_ms, reply.hashes = clock.ms, hashes
return reply
