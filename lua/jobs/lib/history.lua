-- The last attempts of a job that did not end it, kept until its outcome is forgotten. Each is a line:
--   <number> <started at> <ended at> <worker> <its error, without the traceback>
local clock = require("core.clock")
local errors = require("jobs.lib.errors")

local MOST_KEPT = 10

local history = {}

local function add(id, line)
  local stored = redis.call("HGET", keys.attempt_history, id) or ""
  if select(2, string.gsub(stored, "\n", "")) >= MOST_KEPT then
    stored = string.match(stored, "\n(.*)")
  end
  redis.call("HSET", keys.attempt_history, id, stored .. line .. "\n")
end

-- The attempt under this lease has just ended with this stored error.
function history.add_attempt(lease, number, error_text)
  add(lease.id,
    string.format("%d %s %d %s %s", number, lease.started, clock.ms, lease.worker, errors.brief(error_text, 1)))
end

-- For a dead letter that is about to be queued again.
function history.add_outcome(id)
  local outcome = redis.call("HGET", keys.outcomes, id) or ""
  local ended, number, started, worker, start =
    string.match(outcome, "^(%d+) 0 %a+ %S+ (%d+) %d+ (%d+) %d+ (%S+)[^\n]*\n()")
  if ended and started ~= "0" then
    add(id, table.concat({ number, started, ended, worker, errors.brief(outcome, start) }, " "))
  end
end

return history
