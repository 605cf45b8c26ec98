-- Those who wait for a slot() of their own, first come first served.
local clock = require("core.clock")
local profile = require("core.profile")
local util = require("core.util")

local waiters = {}

function waiters.join(id, valid_ms)
  redis.call("ZADD", keys.waiter_times, clock.ms + valid_ms, id)
  redis.call("ZADD", keys.waiters, "NX", string.format("%d", profile.stamps(1)), id)
end

function waiters.leave(id)
  local was_waiting = redis.call("ZREM", keys.waiters, id) == 1
  redis.call("ZREM", keys.waiter_times, id)
  return was_waiting
end

function waiters.drop_silent()
  for _, id in ipairs(util.due(keys.waiter_times, clock.ms, 200)) do
    waiters.leave(id)
  end
end

function waiters.place(id)
  return redis.call("ZRANK", keys.waiters, id)
end

function waiters.count()
  return redis.call("ZCARD", keys.waiters)
end

return waiters
