-- Jobs that Redis has expired while no worker had them, and flows that have failed. Each waits in `unreported`, under
-- the time of its end, until a worker logs it and runs its on_error. `on_error_taken` has those whose on_error a caller
-- has run instead.
local clock = require("core.clock")
local profile = require("core.profile")

local unreported = {}

function unreported.add(id)
  redis.call("ZADD", keys.unreported, clock.ms, id)
end

-- For outcomes that are about to be forgotten. Expired jobs that no worker got to are counted, for the next to log. A
-- flow is not, since the failure of its step has been logged.
function unreported.forget(ids)
  if redis.call("EXISTS", keys.unreported, keys.on_error_taken) == 0 then
    return
  end
  for _, id in ipairs(ids) do
    if redis.call("ZREM", keys.unreported, id) == 1
      and not string.find(redis.call("HGET", keys.outcomes, id) or "", "^%d+ 0 failed ") then
      profile.add_to("unreported", 1)
    end
  end
  redis.call("ZREM", keys.on_error_taken, unpack(ids))
end

function unreported.any()
  return redis.call("EXISTS", keys.unreported) == 1 or profile.counter("unreported") > 0
end

return unreported
