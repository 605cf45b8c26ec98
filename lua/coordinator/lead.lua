-- Takes or renews the lead among coordinators, or gives it up.
--
-- Keys   the coordinator's key, "{<namespace>}:coordinator", which holds "<name> <term> <valid until>"
-- Args   name       the coordinator's
--        lease_ms   0 gives the lead up
-- Reply  term       a number that only rises; or nil if another leads
-- Cost   O(1)
local clock = require("core.clock")

local name, term, ends = string.match(redis.call("GET", KEYS[1]) or "- 0 0", "(%S+) (%d+) (%d+)")
local running = tonumber(ends) > clock.ms

if running and name ~= args.name then
  return reply
elseif not running then
  term = string.format("%d", math.max(term + 1, clock.us))
end
-- A delete comes first, so that a full Redis still publishes the metrics that will get it drained.
redis.call("DEL", KEYS[1])
redis.call("SET", KEYS[1], string.format("%s %s %d", args.name, term, clock.ms + args.lease_ms))
reply.term = term
return reply
