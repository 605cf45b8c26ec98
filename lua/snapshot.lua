-- Reads a profile's settings, totals and sizes, all at one instant.
--
-- ARGV   none
-- Reply  names and values in turn: the whole state hash, then in_flight, queued, unknown and dead
-- Cost   O(settings)
local keys = require("lib.keys")
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end

local reply = redis.call("HGETALL", keys.state)

local function add(name, value)
  reply[#reply + 1] = name
  reply[#reply + 1] = value
end

local parked = redis.call("ZCARD", keys.parked)
add("in_flight", redis.call("ZCARD", keys.leases))
add("queued", redis.call("ZCARD", keys.queue) + parked)
add("unknown", parked)
add("dead", redis.call("ZCARD", keys.dead))
return reply
