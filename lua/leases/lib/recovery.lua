-- Frees the leases that have run out, and puts their jobs back.
local attempts = require("jobs.lib.attempts")
local clock = require("core.clock")
local grace = require("leases.lib.grace")
local history = require("jobs.lib.history")
local hooks = require("jobs.lib.hooks")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local util = require("core.util")

local EXTENSION_MS = 5000
local LOST = cjson.encode({ type = "WorkerCrashed", message = "its worker fell silent, and its lease ran out" })

local recovery = {}

-- Where work runs on through an outage, its worker must get the time to reconnect, even if others could
-- reach Redis all along. So a lease that is found to have run out is extended, once for each time that it does.
local function extend_once(key, lease, ends)
  if lease and tonumber(lease.extended_to) ~= ends and redis.call("HGET", keys.state, "on_outage") == "finish" then
    leases.update(lease, "extended_to", string.format("%d", clock.ms + EXTENSION_MS))
    return redis.call("ZADD", key, lease.extended_to, lease.id)
  end
end

-- Nobody can tell which of a slot's jobs was running, so none of them uses an attempt. They run singly from now on.
local function put_back(lease)
  leases.vacate(lease)
  local is_first_loss = (lease.is_reserved or lease.state == "reserving") and attempts.note_lost(lease.id)
  if lease.state == "running" or lease.state == "reserving" and not is_first_loss then
    history.add_attempt(lease, attempts.add(lease.id, { crashes = 1 }), LOST)
    hooks.on_retry(lease.entry)
  end
  if lease.has_job then
    queue.add(lease.entry)
  end
end

local function recover_from(key, limit)
  local ids, recovered = {}, 0
  for _, id in ipairs(util.due(key, clock.ms, limit)) do
    local lease, ends = leases.find(id), tonumber(redis.call("ZSCORE", key, id))
    if not extend_once(key, lease, ends) and grace.recovery_time(ends) <= clock.ms then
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

-- Recovers up to `limit` leases, and returns how many.
function recovery.step(limit)
  local recovered = recover_from(keys.leases, limit)
  return recovered + recover_from(keys.reserved, limit - recovered)
end

local function first_end(key)
  return tonumber(redis.call("ZRANGE", key, 0, 0, "WITHSCORES")[2]) or math.huge
end

-- The ms until the first lease can be recovered, if there is any lease; and whether it only waits out the grace.
function recovery.next_in()
  local ends = math.min(first_end(keys.leases), first_end(keys.reserved))
  if ends > clock.ms then
    return ends < math.huge and ends - clock.ms or nil, false
  end
  local wait = math.max(0, grace.recovery_time(ends) - clock.ms)
  return wait, wait > 0
end

return recovery
