-- The profile's rate limit.
local buckets = require("admission.lib.buckets")
local clock = require("core.clock")
local profile = require("core.profile")

local rate = {}

local stored = redis.call("HMGET", keys.state, "burst", "rate:full_at")
local bucket = buckets.open(profile.rate, tonumber(stored[1]), tonumber(stored[2] or 0))

-- How many jobs may start now and, if none, the ms until one may.
function rate.room()
  local room, from = buckets.room(bucket)
  return room, room == 0 and math.ceil((from - clock.us) / 1000) or nil
end

-- Whether jobs start about as fast as the rate allows. Even then it has room for a moment before each start.
function rate.is_nearly_reached()
  return bucket.full_at > clock.us + (bucket.burst / 2 - 1) * bucket.interval
end

function rate.spend(count)
  buckets.spend(bucket, count)
  redis.call("HSET", keys.state, "rate:full_at", string.format("%d", bucket.full_at))
end

-- For a job that was leased at this time, and never started.
function rate.give_back(leased_ms)
  buckets.give_back(bucket, leased_ms)
  redis.call("HSET", keys.state, "rate:full_at", string.format("%d", bucket.full_at))
end

return rate
