-- Makes new jobs. `options` is what the producer asked for, and all of it is optional:
--   domains        the job goes to the first that has a live worker
--   priority
--   delay, at      ms from now, or the time in ms, before which it does not start
--   deadline       ms from now
--   unique         digests, joined by commas, that no other unfinished job has
--   keep           ms for which an outcome is kept if no worker says otherwise
--   call           a caller waits for it, so an open breaker ends it
--   resources      its weight and cost, as in entries.lua
--   window         it is a window; see windows.lua
--   buffer         it is a window whose buffer is under this other name of its task; see buffers.lua
--   schedule       the id of the schedule whose tick it is; see schedules.lua
--   flow           the ref of the flow that it is; see flows.lua
--   step           the home of the flow whose step it is; see steps.lua
--   fetches        it is a step whose worker has to fetch its arguments
--   handled        it is a step whose failure does not end its flow at once
--   grouped        it is a step that a group may be waiting for
--   pinned         it is a step whose success is kept until its flow says otherwise
local backlog = require("admission.lib.backlog")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local key_counts = require("admission.lib.key_counts")
local key_limits = require("admission.lib.key_limits")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local shares = require("admission.lib.shares")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")
local wake = require("workers.lib.wake")

-- These go into the entry as they are.
local STORED = {
  "call", "unique", "keep", "window", "buffer", "schedule", "flow", "step", "fetches", "handled", "grouped", "pinned",
}

local enqueue = {}

function enqueue.domain(options)
  local domains = options.domains or { "" }
  for i = 1, #domains - 1 do
    if tonumber(redis.call("ZSCORE", keys.domains, domains[i]) or 0) > clock.ms then
      return domains[i]
    end
  end
  return domains[#domains]
end

-- How many of `wanted` more jobs max_queue admits.
function enqueue.room(wanted)
  -- Jobs past their deadline must not keep live ones out, even with no worker to sweep them.
  if redis.call("EXISTS", keys.deadlines) == 1
    and (profile.max_queue or key_limits.default_max_queue or key_limits.has_own) then
    terminate.expire_due(100)
  end
  return backlog.room(wanted)
end

function enqueue.due_ms(options)
  return options.at or clock.ms + (options.delay or 0)
end

local function written(options, deadline)
  local text = deadline and " deadline=" .. deadline or ""
  for _, name in ipairs(STORED) do
    local value = options[name]
    text = value and text .. " " .. name .. "=" .. (value == true and 1 or value) or text
  end
  local due = enqueue.due_ms(options)
  return due > clock.ms and string.format("%s due=%d", text, due) or text
end

-- Stores a job and returns its entry. The caller must give it a place or a lease. `job` has its id, task, domain, key
-- and envelope, the size in bytes of arguments that are stored `apart`, whether it `replaces` a dead letter, and
-- perhaps an earlier `stamp` to wait by, and `resources` of its own.
function enqueue.store(job, options)
  local deadline = options.deadline and string.format("%d", clock.ms + options.deadline)
  local prefix, bytes = entries.prefix(job.domain, job.key, options.priority or 0), #job.envelope + (job.apart or 0)
  local stamp, text = profile.stamps(1), written(options, deadline)
  if job.stamp then
    stamp, text = math.min(stamp, job.stamp), string.format("%s made=%d", text, clock.ms)
  end
  local entry = entries.make(prefix, stamp, job.id, job.task, bytes, (job.resources or options.resources or "") .. text)
  -- If half of this request was applied before, the job may have another entry by now.
  if redis.call("HSET", keys.jobs, job.id, entry .. job.envelope) == 0 and not job.replaces then
    profile.start_repair()
  end
  if deadline then
    redis.call("ZADD", keys.deadlines, deadline, job.id)
  end
  if options.unique then
    for digest in entries.digests(options.unique) do
      redis.call("HSET", keys.unique, digest, job.id)
    end
  end
  if job.key ~= "" then
    key_counts.count_new_job(job.key)
  end
  return entry
end

-- Where jobs wait already, no worker is idle for lack of work, unless the first of them does not fit: in the profile's
-- limits, or under its key's cap.
local function needs_wake(entry, head)
  if not (head and entries.outranks(entry, head)) then
    return not head
  end
  local domain, key = entries.place(entry)
  return redis.call("EXISTS", keys.demand) == 1 and shares.blocked_ahead_of("")[1]
    or key ~= "" and key_limits.has_extras and redis.call("ZSCORE", keys.blocked, key .. "/" .. domain)
end

-- Queues or delays new jobs.
function enqueue.place(stored, due_ms)
  local wake_needed, seen, new_in = profile.wake_needed, {}, {}
  for _, entry in ipairs(due_ms <= clock.ms and stored or {}) do
    local subqueue, domain = string.match(entry, "^(([^/]*)/[^/]*/)")
    if not seen[subqueue] and needs_wake(entry, util.first(keys.queue, subqueue, 1)[1]) then
      new_in[domain] = (new_in[domain] or 0) + 1
    end
    seen[subqueue] = true
  end
  queue.delay_all(stored, due_ms, true)
  profile.wake_needed = wake_needed or profile.will_claim and next(new_in) ~= nil
  for domain, count in pairs(profile.will_claim and {} or new_in) do
    wake.hand_out(domain, count)
  end
end

return enqueue
