-- Takes or renews the lead among coordinators, or gives it up.
--
-- KEYS   the coordinator's key, "{<namespace>}:coordinator", which holds "<name> <term> <valid until>"
-- ARGV   the coordinator's name, and the lease in ms (0 gives the lead up)
-- Reply  the term, a number that only rises; or nil if another leads
-- Cost   O(1)
local clock = require("lib.clock")

local name, term, ends = string.match(redis.call("GET", KEYS[1]) or "- 0 0", "(%S+) (%d+) (%d+)")
local running = tonumber(ends) > clock.ms

if running and name ~= ARGV[1] then
  return false
elseif not running then
  term = string.format("%d", math.max(term + 1, clock.us))
end
-- A delete comes first, so that a full Redis still lets the figures out that will get it drained.
redis.call("DEL", KEYS[1])
redis.call("SET", KEYS[1], string.format("%s %s %d", ARGV[1], term, clock.ms + ARGV[2]))
return term
