-- Does what a worker has decided for each job whose attempt is over. An action is "<what> <ms>", and then flags:
--   succeeded      the outcome is kept for <ms>. The first flag is "task=<task>".
--   failed         a dead letter
--   expired        the deadline stopped it; a dead letter too
--   overdue        the deadline passed before it could start; the outcome is kept for <ms>, and there is no report
--   cancelled      the caller that ran it was cancelled or interrupted; the outcome is kept for <ms>
--   retried        it uses an attempt, and the job waits <ms>; the report is its error
--   failed_trial   it failed as the breaker's trial, which uses no attempt
--   crashed        it crashed its child, which counts, and it runs alone from now on
--   isolated       its child crashed or stalled, perhaps through another job's fault; it runs alone too
--   released       it goes back through no fault of its own, or has snoozed, and waits <ms>
--   refused        the worker's code cannot take its arguments; the flag is "by=<version>", and the report says why
-- The flags are "fault" (it counts against the breaker), "timeout" (it is counted as one), and "keep_lease"
-- (the job ends, but its work has not stopped yet, so the lease stays; a later action of any kind frees it).
local attempts = require("jobs.lib.attempts")
local blobs = require("core.blobs")
local breaker = require("admission.lib.breaker")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local fast_paths = require("core.fast_paths")
local hooks = require("jobs.lib.hooks")
local leases = require("leases.lib.leases")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local terminate = require("jobs.lib.terminate")
local turns = require("queue.lib.turns")
local unknown = require("queue.lib.unknown")
local util = require("core.util")

local settlement = {}

local function put_back(id, entry, action, what, ms, report)
  -- Without its record the job has ended, and this lease came of an entry that half a script left behind.
  if not util.has(keys.jobs, id) then
    return
  elseif what == "refused" then
    return unknown.add_refused(entry, string.match(action, " by=(%S+)"), report)
  elseif what == "retried" or what == "failed_trial" then
    attempts.add(id, { [what == "retried" and "failures" or "trials"] = 1, error = report })
    turns.hold_order(entry)
    hooks.on_retry(entry)
  elseif what ~= "released" then
    attempts.add(id, { crashes = what == "crashed" and 1 or 0, isolated = "1" })
  else
    if attempts.read(id).refused_since then
      attempts.add(id, {})
    end
    if tonumber(ms) > 0 then
      turns.hold_order(entry)
    end
  end
  profile.count("retried", what == "retried" and 1 or 0)
  if what == "failed_trial" then
    redis.call("ZADD", keys.failed_trials, clock.ms, entry)
  else
    queue.delay(entry, clock.ms + ms)
  end
end

-- Returns whether the lease is to be dropped, and whether the action came too late to count.
local function settle(lease, action, report)
  local id, entry, what, ms = lease.id, lease.entry, string.match(action, "^(%S+) (%d+)")
  local keeps_lease = string.find(action, " keep_lease", 1, true)
    and (what == "succeeded" or what == "failed" or what == "expired" or what == "cancelled")
  if lease.state == "expired" and what == "expired" then
    leases.update(lease, "state", "ended")
  end
  if not keeps_lease then
    leases.vacate(lease)
  end
  if not lease.has_job then
    return not keeps_lease, what ~= "released" and what ~= "refused"
  end
  local fault, task = string.find(action, " fault", 1, true) ~= nil, select(2, entries.read(entry))
  if profile.breaker and (fault or what == "succeeded") then
    breaker.record(lease.token, fault)
  end
  profile.count("timed_out", string.find(action, " timeout", 1, true) and 1 or 0)
  if what == "failed" or what == "expired" then
    outcomes.keep_dead_letter(id, task, what, report)
  elseif what == "succeeded" or what == "cancelled" then
    outcomes.keep(id, task, what, ms, report, args.uploads ~= "" and blobs.attach(lease.token, "result " .. id) or 0)
  elseif what == "overdue" then
    terminate.expire_waiting(entry, ms)
    return true
  else
    put_back(id, entry, action, what, ms, report)
    return true
  end
  outcomes.detach(id, entry, what, keeps_lease)
  if keeps_lease then
    leases.update(lease, "state", "ended")
  end
  return not keeps_lease
end

-- Adds the tokens that it refuses to the list `refused`, and returns that joined by spaces.
function settlement.apply(ids, tokens, actions, reports, refused)
  local found, freed = leases.check(ids, tokens), {}
  local is_plain_lease, keep = fast_paths.is_plain_lease, outcomes.keep
  -- Most actions of a batch are the same, so each is read once. `task` is set for a success with no flags.
  local action, keep_ms, task
  for i = 1, #ids do
    local id, record = ids[i], found[i]
    if actions[i] ~= action and not profile.breaker and args.uploads == "" then
      action = actions[i]
      keep_ms, task = string.match(action, "^succeeded (%d+) task=(%S+)$")
    end
    if not record then
      refused[#refused + 1] = tokens[i]
    elseif task and is_plain_lease(record, tokens[i]) then
      keep(id, task, "succeeded", keep_ms, reports[i])
      freed[#freed + 1] = id
    else
      local is_freed, is_late = settle(leases.read(id, record), actions[i], reports[i])
      freed[#freed + 1] = is_freed and id or nil
      refused[#refused + 1] = is_late and tokens[i] or nil
    end
  end
  outcomes.commit()
  leases.drop(freed)
  return table.concat(refused, " ")
end

return settlement
