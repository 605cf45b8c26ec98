-- Makes new jobs. `options` is what the producer asked for, and all of it is optional:
--   domains        the job goes to the first that has a live worker
--   priority
--   delay, at      ms from now, or the time in ms, before which it does not start
--   deadline       ms from now
--   unique         a digest that no other unfinished job has
--   keep           ms for which an outcome is kept if no worker says otherwise
--   call           a caller waits for it, so an open breaker ends it
--   weight         how much of the budget it takes, if that is more than 1
--   pending        it is stored, and waits outside the queue until enqueue_pending.lua is called for it. It is never
--                  shed. It takes no room under max_queue, though it does count against its key's key_max_queue.
--   window         it is a window; see windows.lua
--   schedule       the id of the schedule whose tick it is; see schedules.lua
local backlog = require("admission.lib.backlog")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local profile = require("core.profile")
local terminate = require("jobs.lib.terminate")
local turns = require("queue.lib.turns")

-- These go into the entry as they are.
local STORED = { "call", "unique", "keep", "weight", "window", "schedule" }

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
  if (profile.max_queue or profile.key_max_queue) and redis.call("EXISTS", keys.deadlines) == 1 then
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

-- Stores a job and returns its entry. Unless it is pending, the caller must give it a place or a lease. `job` has its
-- id, task, domain, key and envelope, the size in bytes of arguments that are stored apart, and whether it `replaces` a
-- dead letter.
function enqueue.store(job, options)
  local deadline = options.deadline and string.format("%d", clock.ms + options.deadline)
  local prefix, bytes = entries.prefix(job.domain, job.key, options.priority or 0), #job.envelope + (job.apart or 0)
  local entry = entries.make(prefix, profile.stamps(1), job.id, job.task, bytes, written(options, deadline))
  -- Before the record, since a repair queues every job that it finds nowhere.
  if options.pending then
    redis.call("ZADD", keys.pending, clock.ms, entry)
  end
  -- If half of this request was applied before, the job may have another entry by now.
  if redis.call("HSET", keys.jobs, job.id, entry .. job.envelope) == 0 and not job.replaces then
    profile.start_repair()
  end
  if deadline then
    redis.call("ZADD", keys.deadlines, deadline, job.id)
  end
  if options.unique then
    redis.call("HSET", keys.unique, options.unique, job.id)
  end
  if job.key ~= "" then
    turns.count_new_job(job.key)
  end
  return entry
end

return enqueue
