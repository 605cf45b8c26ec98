-- Applies a worker's verdicts. A verdict is "<what> <ms>", and then flags:
--   succeeded   the outcome is kept for <ms>. With no flags, and for a job with no domain, key or
--               terms, the verdict may be just that number.
--   failed      a dead letter
--   expired     the deadline stopped it; a dead letter too
--   overdue     the deadline passed before it could start; the outcome is kept for <ms>, and there is no report
--   cancelled   the caller that ran it was cancelled or interrupted; the outcome is kept for <ms>
--   retried     an attempt is charged, and the job waits <ms>; the report is its error
--   benched     it failed as the breaker's trial, and is not charged
--   crashed     it crashed its child, which counts, and it runs alone from now on
--   suspected   its child crashed or stalled, and it may be innocent; it runs alone too
--   released    not the job's doing; it waits <ms>, which is mostly 0
-- The flags are "fault" (it counts against the breaker), "timeout" (it is counted as one), and "held"
-- (the work has not stopped yet, so the lease stays; a later verdict of any kind frees it).
local keys = require("lib.keys")
local leases = require("lib.leases")
local outcomes = require("lib.outcomes")
local profile = require("lib.profile")

local NINE = string.byte("9")

local function put_back(id, entry, what, ms, report)
  local clock, history, queue = require("lib.clock"), require("lib.history"), require("lib.queue")
  -- Without its record the job has ended, and this lease came of an entry that was left behind.
  if redis.call("HEXISTS", keys.jobs, id) == 0 then
    return
  elseif what == "retried" or what == "benched" then
    history.add(id, { [what == "retried" and "failures" or "trials"] = 1, error = report })
    require("lib.tenants").hold_order(entry)
    if require("lib.entries").term(entry, "window") then
      require("lib.windows").note_stuck(entry)
    end
  elseif what ~= "released" then
    history.add(id, { crashes = what == "crashed" and 1 or 0, alone = "1" })
  elseif tonumber(ms) > 0 then
    require("lib.tenants").hold_order(entry)
  end
  if what == "retried" then
    profile.count("retried", 1)
    queue.delay(entry, clock.ms + ms)
  elseif what == "benched" then
    redis.call("ZADD", keys.benched, clock.ms, entry)
  else
    queue.delay(entry, clock.ms + ms)
  end
end

-- Returns whether the lease is to be freed, and whether the verdict came too late to count.
local function settle(id, token, holder, verdict, report)
  local entry, what, ms = leases.entry(holder), string.match(verdict, "^(%a*) ?(%d+)")
  what = what == "" and "succeeded" or what
  local held = string.find(verdict, " held", 1, true)
  if not held then
    leases.leave_seats(id, holder)
  end
  if leases.is_spent(holder) then
    if what == "expired" then
      require("lib.unreported").remove(id)
    end
    return not held, what ~= "released"
  end
  local fault = string.find(verdict, " fault", 1, true) ~= nil
  if profile.breaker and (fault or what == "succeeded") then
    require("lib.breaker").record(token, fault)
  end
  profile.count("timed_out", string.find(verdict, " timeout", 1, true) and 1 or 0)
  if what == "failed" or what == "expired" then
    outcomes.keep_dead_letter(id, what, report)
  elseif what == "succeeded" or what == "cancelled" then
    outcomes.keep(id, what, ms, report)
  elseif what == "overdue" then
    require("lib.endings").expire_waiting(entry, ms)
    return true
  else
    put_back(id, entry, what, ms, report)
    return true
  end
  outcomes.detach(id, entry, held)
  if held then
    leases.mark(id, holder, "!")
  end
  return not held
end

-- Settles the id, token, verdict and report at each four of ARGV after `head`. Returns the tokens that
-- were refused, and how many slots came free.
return function(head)
  local args, ids, tokens, refused, freed = ARGV, {}, {}, {}, {}
  for i = 1, (#args - head) / 4 do
    ids[i], tokens[i] = args[head + 4 * i - 3], args[head + 4 * i - 2]
  end
  local holders, find, keep, plain_verdict = leases.check(ids, tokens), string.find, outcomes.keep, nil
  for i = 1, #ids do
    local id, holder, verdict, report = ids[i], holders[i], args[head + 4 * i - 1], args[head + 4 * i]
    if verdict ~= plain_verdict and string.byte(verdict) <= NINE and not profile.breaker then
      plain_verdict = verdict
    end
    if not holder then
      refused[#refused + 1] = tokens[i]
    elseif verdict == plain_verdict and not find(holder, "!", 1, true) then
      keep(id, "succeeded", verdict, report)
      freed[#freed + 1] = id
    else
      local free, late = settle(id, tokens[i], holder, verdict, report)
      freed[#freed + 1] = free and id or nil
      refused[#refused + 1] = late and tokens[i] or nil
    end
  end
  outcomes.commit()
  leases.drop(freed)
  return table.concat(refused, " "), #freed
end
