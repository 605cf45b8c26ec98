-- The line of those who wait for a slot() of their own, first come first served.
local clock = require("lib.clock")
local keys = require("lib.keys")

local line = {}

function line.join(id, valid_ms)
  redis.call("ZADD", keys.waiter_times, clock.ms + valid_ms, id)
  redis.call("ZADD", keys.waiters, "NX", string.format("%d", require("lib.profile").stamps(1)), id)
end

function line.leave(id)
  local was_waiting = redis.call("ZREM", keys.waiters, id) == 1
  redis.call("ZREM", keys.waiter_times, id)
  return was_waiting
end

function line.drop_silent()
  for _, id in ipairs(require("lib.due")(keys.waiter_times, clock.ms, 200)) do
    line.leave(id)
  end
end

function line.place(id)
  return redis.call("ZRANK", keys.waiters, id)
end

function line.length()
  return redis.call("ZCARD", keys.waiters)
end

return line
