-- What earlier attempts did to an unfinished job:
--   <failures> <crashes> <failed trials> <alone> <the last error>
-- Most jobs have no history, and cost nothing here.
local keys = require("lib.keys")

local history = {}

-- `alone` is 1 once the job was in a child that crashed: from then on it gets a child to itself.
function history.read(id)
  local stored = redis.call("HGET", keys.history, id) or "0 0 0 0 "
  local failures, crashes, trials, alone, last_error = string.match(stored, "^(%d+) (%d+) (%d+) (%d) (.*)")
  return { failures = failures, crashes = crashes, trials = trials, alone = alone, error = last_error }
end

function history.add(id, change)
  local past = history.read(id)
  redis.call("HSET", keys.history, id, string.format("%d %d %d %s %s",
    past.failures + (change.failures or 0), past.crashes + (change.crashes or 0), past.trials + (change.trials or 0),
    change.alone or past.alone, change.error or past.error))
end

return history
