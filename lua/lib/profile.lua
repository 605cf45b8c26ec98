-- The profile's settings in force, its counters and its channels.
local clock = require("lib.clock")
local keys = require("lib.keys")

local FORMAT = 1

local stored = redis.call("HMGET", keys.state,
  "format", "stamp", "budget", "max_queue", "lease", "keep_dead", "paused",
  "key_budget", "key_max_queue", "rate", "burst", "breaker")

local profile = {
  FORMAT = FORMAT,
  format = stored[1] and stored[1] + 0 or nil,
  budget = stored[3] and stored[3] + 0 or nil,
  max_queue = stored[4] and stored[4] + 0 or nil,
  lease = stored[5] and stored[5] + 0 or nil,
  keep_dead = stored[6] and stored[6] + 0 or nil,
  paused = stored[7] == "1",
  key_budget = stored[8] and stored[8] + 0 or nil,
  key_max_queue = stored[9] and stored[9] + 0 or nil,
  rate = stored[10] and stored[10] + 0 or nil,
  burst = stored[11] and stored[11] + 0 or nil,
  breaker = stored[12],
  -- Set once this script has made work startable that idle workers do not know of.
  stirred = false,
}

-- Why this script must not touch the profile, as an error reply; or nil.
function profile.refusal()
  if not profile.format then
    return redis.error_reply("FLEET_UNDECLARED profile")
  elseif profile.format > FORMAT then
    return redis.error_reply(string.format("FLEET_NEWER_FORMAT %d %d", profile.format, FORMAT))
  end
end

-- The first of `count` consecutive numbers, each above all that the profile gave out before. They
-- follow the clock so that they still rise after Redis has lost its data.
local last_stamp = stored[2] or 0
function profile.stamps(count)
  local first = math.max(last_stamp + 1, clock.us)
  last_stamp = first + count - 1
  redis.call("HSET", keys.state, "stamp", string.format("%d", last_stamp))
  return first
end

function profile.count(total, amount)
  if amount > 0 then
    redis.call("HINCRBY", keys.state, "total:" .. total, amount == 1 and "1" or amount)
  end
end

-- Channels are named like keys, so they share the profile's hash slot and ACL pattern. Returns how
-- many listen.
function profile.publish(channel, message)
  return redis.call("SPUBLISH", string.sub(keys.state, 1, -#"state" - 1) .. channel, message)
end

function profile.wake_if_stirred()
  if profile.stirred then
    profile.publish("wake", "")
  end
end

-- A full Redis refuses a script only if its first write could grow memory. Scripts that drain the
-- queue start with this write, which cannot.
function profile.proceed_when_full()
  redis.call("HDEL", keys.state, "")
end

return profile
