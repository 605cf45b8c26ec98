-- The profiles that this one shares flows with. Its workers look at their outboxes now and then, since they may have no
-- workers of their own, and a relay can die between one outbox and the next.
local clock = require("core.clock")
local profile = require("core.profile")

local POLL_MS = 2000

local peers = {}

function peers.add(name)
  local listed = redis.call("HGET", keys.state, "peers") or " "
  if not string.find(listed, " " .. name .. " ", 1, true) then
    profile.begin()
    redis.call("HSET", keys.state, "peers", listed .. name .. " ")
  end
end

-- Their names with spaces between them, for one worker at a time; else false.
function peers.take_poll()
  local listed, due = unpack(redis.call("HMGET", keys.state, "peers", "peers:poll_at"))
  if not listed or (due or 0) + 0 > clock.ms then
    return false
  end
  redis.call("HSET", keys.state, "peers:poll_at", string.format("%d", clock.ms + POLL_MS))
  return listed
end

return peers
