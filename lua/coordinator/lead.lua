-- Takes or renews the lead among coordinators, or gives it up.
--
-- Keys   the coordinator's key, "{<namespace>}:coordinator", which holds "<name> <term> <valid until> <format>".
--        Release 0.1 wrote no format.
-- Args   name       the coordinator's
--        lease_ms   0 gives the lead up
--        format     of the profiles that it can measure
--        upgraded   the latest format that it has seen a profile in, or 0. It replaces a leader that cannot read that.
-- Reply  term       a number that only rises; or nil if another leads
--        is_older   set if another leads, and is of an earlier format
-- Cost   O(1)
local clock = require("core.clock")

local name, term, ends, written = string.match(redis.call("GET", KEYS[1]) or "- 0 0", "(%S+) (%d+) (%d+) ?(%d*)")
local format = tonumber(written) or 1
local running = tonumber(ends) > clock.ms and format >= math.min(args.upgraded + 0, args.format + 0)

if running and name ~= args.name then
  reply.is_older = format < args.format + 0
  return reply
elseif not running then
  term = string.format("%d", math.max(term + 1, clock.us))
end
-- A delete comes first, so that a full Redis still publishes the metrics that will get it drained.
redis.call("DEL", KEYS[1])
redis.call("SET", KEYS[1], string.format("%s %s %d %s", args.name, term, clock.ms + args.lease_ms, args.format))
reply.term = term
return reply
