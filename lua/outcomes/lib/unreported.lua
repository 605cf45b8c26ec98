-- Jobs that Redis has expired with no worker looking on. Each waits here, under the time of its end, until a worker
-- logs it and runs its on_error. It is listed as "<id>", or as "<id> told" once a caller has run the hook.
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

local unreported = {}

-- A job that is running is left to its worker, unless its lease ends without a word of this.
function unreported.add(id, is_running)
  redis.call("ZADD", keys.unreported, is_running and "+inf" or clock.ms, id)
end

function unreported.lease_ended(id)
  redis.call("ZADD", keys.unreported, "XX", clock.ms, id)
end

function unreported.remove(id)
  redis.call("ZREM", keys.unreported, id)
end

-- For outcomes that are being forgotten. Those that no worker got to are counted, for the next to log.
function unreported.forget(ids)
  if redis.call("EXISTS", keys.unreported) == 1 then
    local told = {}
    for i, id in ipairs(ids) do
      told[i] = id .. " told"
    end
    local removed = redis.call("ZREM", keys.unreported, unpack(ids)) + redis.call("ZREM", keys.unreported, unpack(told))
    profile.add_to("unreported", removed)
  end
end

function unreported.any()
  return #require("lib.due")(keys.unreported, clock.ms, 1) > 0 or profile.counter("unreported") > 0
end

return unreported
