-- Jobs that Redis has expired while no worker had them, and flows that have failed. Each waits in `unreported`, under
-- the time of its end, until a worker logs it and runs its on_error. `on_error_taken` has those whose on_error a caller
-- has run instead.
local clock = require("core.clock")
local profile = require("core.profile")

local unreported = {}

function unreported.add(id)
  redis.call("ZADD", keys.unreported, clock.ms, id)
end

-- For outcomes that are being forgotten. Those that no worker got to are counted, for the next to log.
function unreported.forget(ids)
  if redis.call("EXISTS", keys.unreported, keys.on_error_taken) > 0 then
    profile.add_to("unreported", redis.call("ZREM", keys.unreported, unpack(ids)))
    redis.call("ZREM", keys.on_error_taken, unpack(ids))
  end
end

function unreported.any()
  return redis.call("EXISTS", keys.unreported) == 1 or profile.counter("unreported") > 0
end

return unreported
