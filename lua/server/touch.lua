-- Makes a write that changes nothing, so that a WAIT after it covers all that came before.
--
-- Keys   a profile's state
-- Cost   O(1)

local format = redis.call("HGET", KEYS[1], "format")
if format then
  -- As in profile.begin, so that a full Redis lets it run.
  redis.call("HDEL", KEYS[1], "")
  redis.call("HSET", KEYS[1], "format", format)
end
