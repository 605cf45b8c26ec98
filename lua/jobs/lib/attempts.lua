-- What earlier attempts did to an unfinished job:
--   <failures> <crashes> <failed trials> <isolated><marks> <the last error>
-- The marks are [,checkpoint][,split=<size>][,refused=<since>~<versions>].
-- `isolated` is 1 once the job was in a child that crashed, and from then on it gets a child to itself. It is 2 once
-- the job was lost among reserved jobs. With either, it runs singly: no worker starts it as a reserved job.
-- `size` is that of its part of a batch that was split, until an attempt of its own fails; see batches.lua.
-- `versions` are those of the code that could not take its arguments since it last ran, each followed by "~"; see
-- unknown.lua. Most jobs have no such record, and cost nothing here.
local clock = require("core.clock")

local attempts = {}

function attempts.read(id)
  local stored = redis.call("HGET", keys.attempts, id) or "0 0 0 0 "
  local failures, crashes, trials, isolated, marks, last_error =
    string.match(stored, "^(%d+) (%d+) (%d+) (%d)(%S*) (.*)")
  if not marks then
    -- The record is damaged, and must not fail the exchange of every worker that claims the job.
    failures, crashes, trials, isolated, marks, last_error = "0", "0", "0", "0", "", stored
  end
  local refused_since, refused_by = string.match(marks, ",refused=(%d+)~(.*)")
  return {
    failures = failures, crashes = crashes, trials = trials, isolated = isolated, error = last_error,
    has_checkpoint = string.sub(marks, 1, 11) == ",checkpoint", refused_since = refused_since,
    refused_by = refused_by or "", split = marks ~= "" and string.match(marks, ",split=(%d+)"),
  }
end

-- Whether a waiting job has run before, other than in an attempt that was put back with nothing to show for it.
function attempts.has_run(id)
  local past = attempts.read(id)
  return past.has_checkpoint or past.failures + past.crashes + past.trials > 0
end

-- Any change but a refusal shows that some code has taken the job, so it ends the list of refusals. Returns the
-- number that the job's attempt had.
function attempts.add(id, change)
  local past = attempts.read(id)
  local refusals = change.refused_by
    and string.format(",refused=%d~%s", past.refused_since or clock.ms, change.refused_by)
  local split = change.split or not change.failures and past.split
  redis.call("HSET", keys.attempts, id, string.format("%d %d %d %s%s%s%s %s",
    past.failures + (change.failures or 0), past.crashes + (change.crashes or 0), past.trials + (change.trials or 0),
    change.isolated or past.isolated, (change.has_checkpoint or past.has_checkpoint) and ",checkpoint" or "",
    split and ",split=" .. split or "", refusals or "", change.error or past.error))
  return past.failures + past.crashes + 1
end

-- For a job that was lost among reserved jobs. Returns false if it had been lost or had crashed before.
function attempts.note_lost(id)
  local past = attempts.read(id)
  local is_first = past.isolated == "0" and past.crashes == "0"
  if is_first then
    attempts.add(id, { isolated = "2" })
  end
  return is_first
end

return attempts
