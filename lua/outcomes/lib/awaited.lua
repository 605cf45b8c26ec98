-- Jobs that a caller is waiting for, noted only while memory is short. A caller that reads results in order frees
-- no memory until it has the one that it waits for, so that one must get past what holds the others back.
local clock = require("lib.clock")
local keys = require("lib.keys")

-- Callers ask again every second.
local VALID_MS = 3000
local MOST_LOOKED_AT = 100

local wanted = {}

function wanted.forget_lapsed()
  redis.call("ZREMRANGEBYSCORE", keys.wanted, "-inf", clock.ms)
end

-- Returns whether that is news.
function wanted.add(id)
  return redis.call("ZADD", keys.wanted, clock.ms + VALID_MS, id) == 1
end

function wanted.has(id)
  return tonumber(redis.call("ZSCORE", keys.wanted, id) or 0) > clock.ms
end

function wanted.any_queued()
  local ids = redis.call("ZREVRANGEBYSCORE", keys.wanted, "+inf", "(" .. clock.ms, "LIMIT", 0, MOST_LOOKED_AT)
  for _, id in ipairs(ids) do
    if redis.call("HEXISTS", keys.holders, id) + redis.call("HEXISTS", keys.outcomes, id) == 0 then
      return true
    end
  end
  return false
end

return wanted
