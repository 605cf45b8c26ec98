-- What the holders of leases have been waiting for, so that they can find a deadlock among themselves. A record is
--   <the lease's token> <JSON of the holder's own; see fleet/store/waits.py>
-- Its holder deletes it when the wait ends. Once the lease has gone, it counts for nothing and is swept.
local leases = require("leases.lib.leases")

local MOST_SWEPT = 200

local waits = {}

-- The JSON, if the record belongs to this lease.
function waits.of(lease)
  local token, text = string.match(redis.call("HGET", keys.waits, lease.id) or "", "^(%d+) (.*)")
  return token == lease.token and text
end

function waits.sweep()
  for _, id in ipairs(redis.call("HRANDFIELD", keys.waits, MOST_SWEPT)) do
    local lease = leases.find(id)
    if not (lease and waits.of(lease)) then
      redis.call("HDEL", keys.waits, id)
    end
  end
end

return waits
