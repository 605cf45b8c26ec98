-- Jobs that a caller is waiting for, noted only while memory is short. A caller that reads results in order frees
-- no memory until it has the one that it waits for, so that one must get past what holds the others back.
local clock = require("core.clock")
local util = require("core.util")

-- Callers ask again every second.
local VALID_MS = 3000
local MOST_LOOKED_AT = 100

local awaited = {}

function awaited.forget_lapsed()
  redis.call("ZREMRANGEBYSCORE", keys.awaited, "-inf", clock.ms)
end

-- Returns whether that is news.
function awaited.add(id)
  return redis.call("ZADD", keys.awaited, clock.ms + VALID_MS, id) == 1
end

function awaited.has(id)
  return tonumber(redis.call("ZSCORE", keys.awaited, id) or 0) > clock.ms
end

function awaited.any_queued()
  local ids = redis.call("ZREVRANGEBYSCORE", keys.awaited, "+inf", "(" .. clock.ms, "LIMIT", 0, MOST_LOOKED_AT)
  for _, id in ipairs(ids) do
    if not util.has(keys.lease_records, id) and not util.has(keys.outcomes, id) then
      return true
    end
  end
  return false
end

return awaited
