-- Notes that callers have got these jobs' values, which may now be dropped if memory is short. It is apart from
-- collect.lua, whose reply may be lost.
--
-- ARGV   job ids (500 at most)
-- Reply  OK
-- Cost   O(ids * log outcomes)
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end
profile.begin_even_if_full()

for _, id in ipairs(ARGV) do
  if redis.call("HSTRLEN", keys.outcomes, id) >= profile.LARGE_OUTCOME then
    redis.call("ZADD", keys.read, clock.ms, id)
  end
end
require("lib.results").review()
profile.wake_if_stirred()
return profile.finish(redis.status_reply("OK"))
