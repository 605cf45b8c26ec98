-- The rate limit. One number stands for the bucket: the time in µs at which it will be full again.
local clock = require("core.clock")
local profile = require("core.profile")

local rate = {}

local interval = 1000000 / profile.rate
local stored = redis.call("HMGET", keys.state, "burst", "rate:full_at")
-- By default, the starts of 20 ms, since timers cannot keep to a finer pace.
local burst = tonumber(stored[1]) or math.ceil(profile.rate / 50)
-- Workers wake a little late. Without an allowance for that, a bucket of one would fall short of the rate.
local earliest = clock.us - math.min(interval / 2, 5000)
-- The upper bound lets a raised rate take effect at once.
local full_at = math.min(tonumber(stored[2] or 0), clock.us + burst * interval)

-- How many jobs may start now and, if none, the ms until one may.
function rate.room()
  local owed = math.max(0, full_at - clock.us)
  local room = math.floor(burst - owed / interval + 1e-6)
  if room > 0 then
    return room
  end
  return 0, math.ceil((owed - (burst - 1) * interval) / 1000)
end

function rate.spend(count)
  full_at = math.max(full_at, earliest) + count * interval
  redis.call("HSET", keys.state, "rate:full_at", string.format("%d", full_at))
end

return rate
