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

function waiters.count()
  return redis.call("ZCARD", keys.waiters)
end

-- How many are ahead of this one, or false if it is not waiting; and how many others wait.
function waiters.find(id)
  if redis.call("EXISTS", keys.waiters, keys.waiter_times) == 0 then
    return false, 0
  end
  waiters.drop_silent()
  local place = redis.call("ZRANK", keys.waiters, id)
  return place, waiters.count() - (place and 1 or 0)
end

-- For a script that frees a slot and offers it to nobody itself. Waiters and workers hear of it, if any could use it.
function waiters.wake_for_free_slot()
  profile.wake_needed = profile.wake_needed or redis.call("EXISTS", keys.queue, keys.unknown, keys.waiters) > 0
end

return waiters
