-- Begins a put or a delete. A name is unique in the namespace, and its schedule lives with its task's profile, which
-- may be on another shard. So each name has a list of the profiles that may hold it, and each change gets a version.
--
-- If other profiles are listed, the caller first stores the schedule in its own in a form that does not fire. It then
-- deletes the name from the others, puts the schedule for good, and calls settle_name.lua. If it fails, a worker of its
-- profile does those steps. A profile refuses a version older than one that it has seen. So whichever callers race or
-- die, no two profiles fire the schedule at once, and only a delete leaves it in none.
--
-- Keys   "<namespace>:schedules", a hash of name → "<version>[ <profile>]...". The field " " has the last version.
-- Args   name
--        profile    the one that it is being put in, or "" for a delete
-- Reply  version    it follows the clock, so that it still rises after Redis has lost its data
--        profiles   those that may hold the name, with a space before each
-- Cost   O(1)
local clock = require("core.clock")

local last, stored = unpack(redis.call("HMGET", KEYS[1], " ", args.name))
local profiles = string.match(stored or "", " .*") or ""
reply.version, reply.profiles = string.format("%d", math.max((last or 0) + 1, clock.us)), profiles

if args.profile == "" then
  -- A full Redis lets a script go on once it has made a write that cannot grow memory.
  redis.call("HDEL", KEYS[1], "")
elseif not string.find(profiles .. " ", " " .. args.profile .. " ", 1, true) then
  profiles = profiles .. " " .. args.profile
end
if profiles ~= "" then
  redis.call("HSET", KEYS[1], " ", reply.version, args.name, reply.version .. profiles)
end
return reply
