-- Frees the leases that have run out, and puts their jobs back.
local clock = require("lib.clock")
local keys = require("lib.keys")
local leases = require("lib.leases")
local profile = require("lib.profile")

local REPRIEVE_MS = 5000

local recovery = {}

-- Where work runs on through an outage, its worker must get the time to reconnect, even if others could
-- reach Redis all along. So a lease that is found to have run out is extended once. The half millisecond marks that.
local function reprieve(id, ends)
  if ends % 1 == 0 and redis.call("HGET", keys.state, "on_outage") == "finish" then
    return redis.call("ZADD", keys.leases, string.format("%d.5", clock.ms + REPRIEVE_MS), id)
  end
end

local function put_back(id, holder)
  leases.leave_seats(id, holder)
  if not leases.is_spent(holder) then
    require("lib.history").add(id, { crashes = 1 })
    require("lib.queue").add(leases.entry(holder))
    if require("lib.entries").term(holder, "window") then
      require("lib.windows").note_stuck(leases.entry(holder))
    end
  end
end

-- Recovers up to `limit` leases, and returns how many.
function recovery.step(limit)
  local ids, recovered = {}, 0
  for _, id in ipairs(require("lib.due")(keys.leases, clock.ms, limit)) do
    local ends = tonumber(redis.call("ZSCORE", keys.leases, id))
    if not reprieve(id, ends) and require("lib.grace").recovery_time(ends) <= clock.ms then
      ids[#ids + 1] = id
    end
  end
  for i, holder in ipairs(#ids > 0 and redis.call("HMGET", keys.holders, unpack(ids)) or {}) do
    -- Half a script can leave a lease with no holder.
    if holder then
      put_back(ids[i], holder)
      recovered = recovered + 1
    end
    profile.stirred = true
  end
  leases.drop(ids)
  profile.count("leases_lost", recovered)
  return recovered
end

-- The ms until the first lease can be recovered, if there is any lease; and whether it only waits out the grace.
function recovery.next_in()
  local ends = tonumber(redis.call("ZRANGE", keys.leases, 0, 0, "WITHSCORES")[2])
  if not ends or ends > clock.ms then
    return ends and math.ceil(ends - clock.ms), false
  end
  local wait = math.max(0, math.ceil(require("lib.grace").recovery_time(ends) - clock.ms))
  return wait, wait > 0
end

return recovery
