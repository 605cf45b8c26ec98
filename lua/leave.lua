-- Takes a worker off the list.
--
-- ARGV   domain, worker
-- Reply  OK
-- Cost   O(workers)
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end
require("lib.workers").leave(ARGV[1], ARGV[2])
return redis.status_reply("OK")
