-- What earlier attempts did to an unfinished job. Most jobs have no history, and cost nothing here.
local keys = require("lib.keys")

local history = {}

-- `alone` is 1 once the job was in a child that crashed: from then on it gets a child to itself.
function history.read(id)
  local crashes, alone = string.match(redis.call("HGET", keys.history, id) or "0 0", "(%d+) (%d)")
  return { crashes = tonumber(crashes), alone = tonumber(alone) }
end

function history.write(id, past)
  redis.call("HSET", keys.history, id, string.format("%d %d", past.crashes, past.alone))
end

function history.attempts(id)
  return history.read(id).crashes
end

return history
