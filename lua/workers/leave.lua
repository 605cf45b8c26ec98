-- Takes a worker off the list.
--
-- ARGV   domain, worker
-- Reply  OK
-- Cost   O(workers)
local keys = require("lib.keys")
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end
profile.begin_even_if_full()
require("lib.workers").leave(ARGV[1], ARGV[2])
-- It may have been handed a baton just now.
if redis.call("EXISTS", keys.queue) == 1 then
  profile.publish("wake", "")
end
return profile.finish(redis.status_reply("OK"))
