-- Forgets outcomes and dead letters whose time is up.
local clock = require("lib.clock")
local due = require("lib.due")
local keys = require("lib.keys")
local profile = require("lib.profile")

local retention = {}

local function uncount_large(ids)
  for _, id in ipairs(profile.counter("results:bytes") > 0 and ids or {}) do
    local size = redis.call("HSTRLEN", keys.outcomes, id)
    profile.add_to("results:bytes", size >= profile.LARGE_OUTCOME and -size or 0)
  end
end

-- Records go before outcomes: one that is left without its outcome is a job to run.
local function forget_outcomes(limit)
  local batches, ids = due(keys.expiry, clock.ms, limit), {}
  local used = 0
  while used < #batches and #ids < 10 * limit do
    used = used + 1
    for _, id in ipairs(require("lib.words")(batches[used])) do
      ids[#ids + 1] = id
    end
  end
  if used > 0 then
    uncount_large(ids)
    redis.call("ZREM", keys.read, unpack(ids))
    redis.call("ZREM", keys.expired, unpack(ids))
    require("lib.unreported").forget(ids)
    redis.call("HDEL", keys.jobs, unpack(ids))
    redis.call("HDEL", keys.outcomes, unpack(ids))
    redis.call("ZREM", keys.finished, unpack(batches, 1, used))
    redis.call("ZREM", keys.expiry, unpack(batches, 1, used))
  end
  return used < #batches and limit or used
end

local function forget_dead_letters(limit)
  local ids = due(keys.dead, clock.us - redis.call("HGET", keys.state, "keep_dead") * 1000, limit)
  if #ids > 0 then
    redis.call("HDEL", keys.jobs, unpack(ids))
    require("lib.outcomes").forget_dead(ids)
  end
  return #ids
end

-- Returns how much of `limit` it used. Before a repair has checked them, the indexes may name unfinished jobs.
function retention.step(limit)
  return profile.repair and 0 or math.max(forget_outcomes(limit), forget_dead_letters(limit))
end

return retention
