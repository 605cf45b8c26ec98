-- Frees the leases that have run out, and puts their jobs back.
local attempts = require("jobs.lib.attempts")
local clock = require("core.clock")
local grace = require("leases.lib.grace")
local hooks = require("jobs.lib.hooks")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local util = require("core.util")

local EXTENSION_MS = 5000

local recovery = {}

-- Where work runs on through an outage, its worker must get the time to reconnect, even if others could
-- reach Redis all along. So a lease that is found to have run out is extended, once for each time that it does.
local function extend_once(lease, ends)
  if lease and tonumber(lease.extended_to) ~= ends and redis.call("HGET", keys.state, "on_outage") == "finish" then
    leases.update(lease, "extended_to", string.format("%d", clock.ms + EXTENSION_MS))
    return redis.call("ZADD", keys.leases, lease.extended_to, lease.id)
  end
end

local function put_back(lease)
  leases.vacate(lease)
  if lease.state == "running" then
    attempts.add(lease.id, { crashes = 1 })
    hooks.on_retry(lease.entry)
  end
  if lease.has_job then
    queue.add(lease.entry)
  end
end

-- Recovers up to `limit` leases, and returns how many.
function recovery.step(limit)
  local ids, recovered = {}, 0
  for _, id in ipairs(util.due(keys.leases, clock.ms, limit)) do
    local lease, ends = leases.find(id), tonumber(redis.call("ZSCORE", keys.leases, id))
    if not extend_once(lease, ends) and grace.recovery_time(ends) <= clock.ms then
      ids[#ids + 1], profile.wake_needed = id, true
      -- Half a script can leave a lease with no record.
      if lease then
        put_back(lease)
        recovered = recovered + 1
      end
    end
  end
  leases.drop(ids)
  profile.count("leases_lost", recovered)
  return recovered
end

-- The ms until the first lease can be recovered, if there is any lease; and whether it only waits out the grace.
function recovery.next_in()
  local ends = tonumber(redis.call("ZRANGE", keys.leases, 0, 0, "WITHSCORES")[2])
  if not ends or ends > clock.ms then
    return ends and ends - clock.ms, false
  end
  local wait = math.max(0, grace.recovery_time(ends) - clock.ms)
  return wait, wait > 0
end

return recovery
