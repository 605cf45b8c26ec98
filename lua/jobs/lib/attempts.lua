-- What earlier attempts did to an unfinished job:
--   <failures> <crashes> <failed trials> <isolated>[,checkpoint][,refused=<versions>] <the last error>
-- `isolated` is 1 once the job was in a child that crashed. From then on it gets a child to itself. `versions` are
-- those of the code that could not take its arguments, each followed by "~".
-- Most jobs have no such record, and cost nothing here.
local attempts = {}

function attempts.read(id)
  local stored = redis.call("HGET", keys.attempts, id) or "0 0 0 0 "
  local failures, crashes, trials, isolated, marks, last_error =
    string.match(stored, "^(%d+) (%d+) (%d+) (%d)(%S*) (.*)")
  return {
    failures = failures, crashes = crashes, trials = trials, isolated = isolated, error = last_error,
    has_checkpoint = string.sub(marks, 1, 11) == ",checkpoint", refused_by = string.match(marks, ",refused=(.*)") or "",
  }
end

-- Whether a waiting job has run before, other than in an attempt that was put back with nothing to show for it.
function attempts.has_run(id)
  local past = attempts.read(id)
  return past.has_checkpoint or past.failures + past.crashes + past.trials > 0
end

function attempts.add(id, change)
  local past = attempts.read(id)
  local refused_by = change.refused_by or past.refused_by
  redis.call("HSET", keys.attempts, id, string.format("%d %d %d %s%s%s %s",
    past.failures + (change.failures or 0), past.crashes + (change.crashes or 0), past.trials + (change.trials or 0),
    change.isolated or past.isolated, (change.has_checkpoint or past.has_checkpoint) and ",checkpoint" or "",
    refused_by ~= "" and ",refused=" .. refused_by or "", change.error or past.error))
end

return attempts
