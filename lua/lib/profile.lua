-- The profile's settings in force, its counters and its channels.
local clock = require("lib.clock")
local keys = require("lib.keys")

local FORMAT = 1

local stored = redis.call("HMGET", keys.state,
  "format", "stamp", "budget", "max_queue", "lease", "keep_dead", "paused",
  "key_budget", "key_max_queue", "rate", "burst", "breaker")

local function setting(index)
  return stored[index] and tonumber(stored[index]) or nil
end

local profile = {
  FORMAT = FORMAT,
  format = setting(1),
  budget = setting(3),
  max_queue = setting(4),
  lease = setting(5),
  keep_dead = setting(6),
  paused = setting(7) == 1,
  key_budget = setting(8),
  key_max_queue = setting(9),
  rate = setting(10),
  burst = setting(11),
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
local last_stamp = setting(2) or 0
function profile.stamps(count)
  local first = math.max(last_stamp + 1, clock.us)
  last_stamp = first + count - 1
  redis.call("HSET", keys.state, "stamp", string.format("%d", last_stamp))
  return first
end

function profile.count(total, amount)
  if amount > 0 then
    redis.call("HINCRBY", keys.state, "total:" .. total, string.format("%d", amount))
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
