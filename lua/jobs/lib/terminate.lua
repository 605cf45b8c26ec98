-- Ends jobs that no worker reports on: cancelled, past their deadline, or given up. The caller commits.
local attempts = require("jobs.lib.attempts")
local breaker = require("admission.lib.breaker")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local errors = require("jobs.lib.errors")
local hooks = require("jobs.lib.hooks")
local leases = require("leases.lib.leases")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local records = require("jobs.lib.records")
local retention = require("outcomes.lib.retention")
local unreported = require("outcomes.lib.unreported")
local util = require("core.util")
local workers = require("workers.lib.workers")

local DEFAULT_KEEP_MS = 3600000
local NO_RUN = { started = 0, worker = "-", progress = "-" }

local terminate = {
  -- One step ends jobs of about this size in all.
  STEP_KIB = 8192,
}

-- Lists a job that expired without ever starting. With no worker, a producer can make these as fast as it
-- submits, so only the last max_queue of them keep their arguments.
local function list_expired(id)
  redis.call("ZADD", keys.expired, string.format("%d", profile.stamps(1)), id)
  if profile.max_queue and not workers.any_live() then
    local rank = math.max(1, profile.max_queue)
    outcomes.drop_arguments(redis.call("ZREVRANGE", keys.expired, rank, rank)[1])
  end
end

local keep_results

-- Most jobs do not carry their task's keep_result, so the profile declares those that are not the default.
local function declared_keep_ms(task, state)
  keep_results = keep_results or cjson.decode(redis.call("HGET", keys.state, "keep_results") or "{}")
  return keep_results[task] and keep_results[task][state] or DEFAULT_KEEP_MS
end

local function report_head(entry, state, count, run)
  local domain, key = entries.place(entry)
  local labels = (domain ~= "" and " domain=" .. domain or "") .. (key ~= "" and " key=" .. key or "")
  return string.format("%s %s %d %d %s %d %s %s%s\n", state, (select(2, entries.read(entry))), count,
    entries.submitted_ms(entry), run.started, run == NO_RUN and 0 or math.max(0, clock.ms - run.started) * 1000,
    run.worker, run.progress, labels)
end

-- Ends a job that has no lease, with this value or error. `run` is as hooks.run_of gives it.
function terminate.record_with(entry, run, state, body, keep_ms)
  local id, task = entries.read(entry)
  local past = attempts.read(id)
  local report = report_head(entry, state, past.failures + past.crashes + 1, run) .. body
  outcomes.detach(id, entry, (select(2, entries.place(entry))), state)
  if state == "failed" then
    outcomes.keep_dead_letter(id, task, state, report)
  else
    outcomes.keep(id, task, state, keep_ms, report)
  end
end

-- `lease` is given if the job has one, and `keep_ms` by a worker, which knows the task. Returns how much work that
-- was, in KiB.
function terminate.record(entry, lease, state, error_type, message, keep_ms)
  local id, task, kib = entries.read(entry)
  -- A reserved job starts without a word to Redis. So a cancel counts it as started, until its worker says otherwise.
  local may_have_run = lease and (not lease.is_reserved or state == "cancelled")
  local past, run = attempts.read(id), may_have_run and lease or hooks.run_of(entry) or NO_RUN
  local count = past.failures + past.crashes + (run == NO_RUN and 0 or 1)
  local last = past.error ~= "" and cjson.decode(past.error)
  if last then
    message = string.format("%s; its last error was %s: %s", message, last.type, last.message)
  end
  local traceback = state == "expired" and last and last.traceback or ""
  local report = report_head(entry, state, count, run) .. errors.write(error_type, message, traceback)
  kib = kib + outcomes.detach(id, entry, (select(2, entries.place(entry))), state, lease ~= nil)
  if state == "failed" or state == "expired" and (count > 0 or last) then
    outcomes.keep_dead_letter(id, task, state, report)
  else
    outcomes.keep(id, task, state, keep_ms or entries.option(entry, "keep") or declared_keep_ms(task, state), report)
    if state == "expired" then
      list_expired(id)
    end
  end
  -- A job that is running is left to its worker to report.
  if state == "expired" and not lease then
    unreported.add(id)
  end
  return kib
end

-- For a job that the caller takes out of the queue itself, or out of a lease under which it has not started.
function terminate.expire_waiting(entry, keep_ms)
  terminate.record(entry, nil, "expired", "JobExpired", "the deadline passed while the job waited", keep_ms)
end

-- The entry of a job that has not ended, and its lease if it has one.
function terminate.find(id)
  if util.has(keys.outcomes, id) then
    return nil
  end
  local lease = leases.find(id)
  if lease then
    return lease.has_job and lease.entry or nil, lease
  end
  return (records.read(id))
end

-- A running job ends at once, but keeps its slot until its worker has stopped the work. Returns as terminate.record.
function terminate.stop(entry, lease, state, error_type, message)
  if lease then
    leases.update(lease, "state", state == "expired" and "expired" or "ended")
    profile.publish("wake", "stop " .. lease.id)
  else
    queue.remove(entry)
    -- Others may have been waiting behind it while it did not fit.
    profile.wake_needed = profile.wake_needed
      or select(4, entries.read(entry)) ~= "" and redis.call("EXISTS", keys.demand) == 1
  end
  return terminate.record(entry, lease, state, error_type, message)
end

-- Returns as terminate.record, or nil if there is no such unfinished job.
function terminate.cancel(id)
  local entry, lease = terminate.find(id)
  return entry and terminate.stop(entry, lease, "cancelled", "JobCancelled", "the job was cancelled")
end

-- Each call forgets more old outcomes than the `count` that it adds, so they stay bounded with no worker running.
function terminate.commit(count)
  outcomes.commit()
  retention.step(count + 1)
end

local function expire(id)
  local entry, lease = terminate.find(id)
  if not entry then
    redis.call("ZREM", keys.deadlines, id)
    return 0
  end
  local has_run = lease and not lease.is_reserved or hooks.run_of(entry)
  local message = "the deadline passed while the job " .. (has_run and "ran" or "waited")
  -- The worker's own settlement will come too late to count, and a hang is what a breaker is for.
  if lease and profile.breaker then
    breaker.record(lease.token, true)
  end
  return terminate.stop(entry, lease, "expired", "JobExpired", message)
end

-- Lets a reader see a deadline pass even when no worker is there to sweep it. Returns the size in
-- KiB of the job that it ended, if it ended one.
function terminate.expire_if_due(id)
  local deadline = redis.call("ZSCORE", keys.deadlines, id)
  if deadline and tonumber(deadline) <= clock.ms then
    profile.begin()
    local kib = expire(id)
    terminate.commit(1)
    return kib
  end
end

-- Returns whether more may be due.
function terminate.expire_due(limit)
  local ids, kib = util.due(keys.deadlines, clock.ms, limit), 0
  for _, id in ipairs(ids) do
    kib = kib + expire(id)
    if kib > terminate.STEP_KIB then
      break
    end
  end
  if #ids > 0 then
    terminate.commit(#ids)
  end
  return #ids == limit or kib > terminate.STEP_KIB
end

return terminate
