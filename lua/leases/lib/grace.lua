-- After an outage, leases have run out though their holders are alive and may have outcomes to report. Whoever
-- is back first must not recover those, so they get a grace in which to reconnect.
--
-- Holders renew four times a lease. If no script has written for half of one, either Redis was out of reach
-- or all of them are dead, and nothing here can tell which. The grace is stored as
--   <it covers leases that end after this> <it lasts until> <the server's run id>
local clock = require("core.clock")
local server = require("core.server")

local SHORTEST_MS, LONGEST_MS = 2000, 5000

local grace = {}

local function read()
  local from, ends, run_id = string.match(redis.call("HGET", keys.state, "grace") or "0 0 -", "(%d+) (%d+) (%S+)")
  return tonumber(from), tonumber(ends), run_id
end

-- A lease gets one grace, or callers that come rarely would never recover it. It gets another only if the
-- server went down during the first.
function grace.note_silence(since_ms, lease_ms)
  if redis.call("EXISTS", keys.leases) == 0 then
    return
  end
  local from, ends, earlier_run_id = read()
  local run_id = server.run_id()
  local cut_short = since_ms < ends and run_id ~= earlier_run_id
  if cut_short or redis.call("ZCOUNT", keys.leases, string.format("(%d", since_ms), "+inf") > 0 then
    from = (cut_short or clock.ms < ends) and from or since_ms
    ends = clock.ms + math.max(SHORTEST_MS, math.min(lease_ms, LONGEST_MS))
    redis.call("HSET", keys.state, "grace", string.format("%d %d %s", from, ends, run_id))
  end
end

-- When a lease that ends at this time may be recovered.
function grace.recovery_time(lease_ends)
  local from, ends = read()
  return lease_ends > from and math.max(lease_ends, ends) or lease_ends
end

return grace
