-- Lists the live workers.
--
-- ARGV   none
-- Reply  the time in ms, then "<domain>/<name>" and the card of each (see lib/workers.lua)
-- Cost   O(workers)
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end

local reply = { clock.ms }
for _, member in ipairs(redis.call("ZRANGEBYSCORE", keys.worker_times, "(" .. clock.ms, "+inf")) do
  reply[#reply + 1] = member
  reply[#reply + 1] = redis.call("HGET", keys.workers, member)
end
return reply
