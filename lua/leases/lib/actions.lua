-- Does what a worker has decided for each job whose attempt is over. An action is "<what> <ms>", and then flags:
--   succeeded      the outcome is kept for <ms>. The first flag is "task=<task>".
--   continued      the job goes on as the staged flow whose ref is the report. If that is gone, it is released.
--   failed         a dead letter
--   expired        the deadline stopped it; a dead letter too
--   overdue        the deadline passed before it could start; the outcome is kept for <ms>, and there is no report
--   cancelled      the caller that ran it was cancelled or interrupted; the outcome is kept for <ms>
--   retried        it uses an attempt, and the job waits <ms>; the report is its error
--   failed_trial   it failed as the breaker's trial, which uses no attempt
--   crashed        it crashed its child, which counts, and it runs alone from now on; the report is its error
--   isolated       its child crashed or stalled, perhaps through another job's fault; it runs alone too
--   released       it goes back through no fault of its own, or has snoozed, and waits <ms>
--   split          its batch has failed, and it goes back to be in one of at most as many jobs as the report says
--   measured       it did not run, and goes back with the report as its resources, which its worker has worked out;
--                  with the flag "shared", the start of its slot is not this job's to give back
--   refused        the worker's code cannot take its arguments; the flag is "by=<version>", and the report says why
-- The flags are "fault" (it counts against the breaker), "timeout" (it is counted as one), "throttle=<ms>" and
-- "throttle_key=<ms>" (the profile or the job's key starts nothing for so long), "unstarted" (a reserved job goes
-- back and never began), and "keep_lease" (the job ends, but its work has not stopped yet, so the lease stays; a later
-- action of any kind frees it).
local attempts = require("jobs.lib.attempts")
local blobs = require("core.blobs")
local breaker = require("admission.lib.breaker")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local flow_hooks = require("flows.lib.flow_hooks")
local history = require("jobs.lib.history")
local hooks = require("jobs.lib.hooks")
local key_counts = require("admission.lib.key_counts")
local key_times = require("admission.lib.key_times")
local leases = require("leases.lib.leases")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local rate = require("admission.lib.rate")
local records = require("jobs.lib.records")
local slots = require("leases.lib.slots")
local terminate = require("jobs.lib.terminate")
local throttles = require("admission.lib.throttles")
local unknown = require("queue.lib.unknown")
local util = require("core.util")

local actions = {}

-- The actions that have been read, and the jobs that go back.
local by_text, going_back = {}, {}

local function read_action(text)
  local what, ms = string.match(text, "^(%S+) (%d+)")
  local is_end = what == "succeeded" or what == "failed" or what == "expired" or what == "cancelled"
  return {
    what = what, ms = ms, is_end = is_end, keeps_lease = is_end and string.find(text, " keep_lease", 1, true),
    task = string.match(text, " task=(%S+)"), by = string.match(text, " by=(%S+)"),
    fault = string.find(text, " fault", 1, true) ~= nil, timeout = string.find(text, " timeout", 1, true),
    throttle = string.match(text, " throttle=(%d+)"), throttle_key = string.match(text, " throttle_key=(%d+)"),
    shared = what == "measured" and string.find(text, " shared", 1, true),
    did_not_run = what == "measured" or what == "refused" or what == "overdue"
      or string.find(text, " unstarted", 1, true),
  }
end

-- A job that has only been measured used up no start. The jobs of a batch share a slot, and one start of the profile's.
local function give_start_back(lease, action)
  local _, key = entries.place(lease.entry)
  if profile.rate and not action.shared then
    rate.give_back(lease.started + 0)
  end
  if key ~= "" then
    key_times.give_back(key, lease.started + 0)
  end
end

-- Returns whether the job is to be queued now.
local function put_back(lease, action, report)
  local id, entry, what, ms = lease.id, lease.entry, action.what, action.ms + 0
  -- A job without a key has only itself to hold back.
  if action.throttle_key and select(2, entries.place(entry)) == "" then
    ms = math.max(ms, action.throttle_key + 0)
  end
  -- Without its record the job has ended, and this lease came of an entry that half a script left behind.
  if not util.has(keys.jobs, id) then
    return false
  elseif what == "continued" then
    return not flow_hooks.continue_as(lease, report)
  elseif what == "measured" then
    give_start_back(lease, action)
    lease.entry = records.set_resources(id, report)
    return true
  elseif what == "split" then
    attempts.add(id, { split = report })
  elseif what == "refused" then
    unknown.add_refused(entry, action.by, report)
    return false
  elseif what == "retried" or what == "failed_trial" then
    local number = attempts.add(id, { [what == "retried" and "failures" or "trials"] = 1, error = report })
    history.add_attempt(lease, number, report)
    hooks.on_retry(entry)
    profile.count("retried", what == "retried" and 1 or 0)
  elseif what == "crashed" then
    history.add_attempt(lease, attempts.add(id, { crashes = 1, isolated = "1" }), report)
  elseif what == "isolated" then
    attempts.add(id, { isolated = "1" })
  elseif util.has(keys.attempts, id) and attempts.read(id).refused_since then
    attempts.add(id, {})
  end
  if what ~= "failed_trial" and ms == 0 then
    return true
  end
  key_counts.hold_order(entry)
  if what == "failed_trial" then
    redis.call("ZADD", keys.failed_trials, clock.ms, entry)
  else
    queue.delay(entry, clock.ms + ms)
  end
  return false
end

local function finish(lease, action, report)
  local id, entry, what = lease.id, lease.entry, action.what
  local task = action.task or select(2, entries.read(entry))
  if what == "failed" or what == "expired" then
    outcomes.keep_dead_letter(id, task, what, report)
  else
    local apart = args.uploads ~= "" and blobs.attach(lease.token, "result " .. id) or 0
    outcomes.keep(id, task, what, action.ms, report, apart)
  end
  outcomes.detach(id, entry, (select(2, entries.place(entry))), what, action.keeps_lease)
  if action.keeps_lease then
    leases.update(lease, "state", "ended")
  end
end

-- Returns whether the lease is to be dropped, and whether the action came too late to count.
function actions.settle(lease, text, report)
  by_text[text] = by_text[text] or read_action(text)
  local action = by_text[text]
  local what = action.what
  if action.throttle or action.throttle_key then
    throttles.apply(lease, tonumber(action.throttle or ""), tonumber(action.throttle_key or ""))
  end
  if lease.state == "expired" and what == "expired" then
    leases.update(lease, "state", "ended")
  end
  if not action.keeps_lease then
    slots.vacate(lease)
  end
  if not lease.has_job then
    if action.did_not_run then
      outcomes.take_attempt_back(lease)
    end
    return not action.keeps_lease, what ~= "released" and what ~= "refused" and what ~= "measured"
  end
  if profile.breaker and (action.fault or what == "succeeded" or what == "continued") then
    breaker.record(lease.token, action.fault)
  end
  if action.timeout then
    profile.count("timed_out", 1)
  end
  if action.is_end then
    finish(lease, action, report)
  elseif what == "overdue" then
    terminate.expire_waiting(lease.entry, action.ms)
  else
    going_back[#going_back + 1] = { lease = lease, action = action, report = report }
  end
  return not action.keeps_lease
end

-- Comes once, after the last action. Leases are vacated first, since a job that goes back may go on holding up its key.
function actions.complete()
  local to_queue = {}
  slots.commit()
  for _, job in ipairs(going_back) do
    to_queue[#to_queue + 1] = put_back(job.lease, job.action, job.report) and job.lease.entry or nil
  end
  if to_queue[1] then
    queue.add_all(to_queue)
  end
end

return actions
