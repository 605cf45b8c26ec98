-- What earlier attempts did to an unfinished job:
--   <failures> <crashes> <failed trials> <isolated> <the last error>
-- `isolated` is 1 once the job was in a child that crashed. From then on it gets a child to itself.
-- Most jobs have no such record, and cost nothing here.
local attempts = {}

function attempts.read(id)
  local stored = redis.call("HGET", keys.attempts, id) or "0 0 0 0 "
  local failures, crashes, trials, isolated, last_error = string.match(stored, "^(%d+) (%d+) (%d+) (%d) (.*)")
  return { failures = failures, crashes = crashes, trials = trials, isolated = isolated, error = last_error }
end

function attempts.any_used(id)
  local past = attempts.read(id)
  return past.failures + past.crashes + past.trials > 0
end

function attempts.add(id, change)
  local past = attempts.read(id)
  redis.call("HSET", keys.attempts, id, string.format("%d %d %d %s %s",
    past.failures + (change.failures or 0), past.crashes + (change.crashes or 0), past.trials + (change.trials or 0),
    change.isolated or past.isolated, change.error or past.error))
end

return attempts
