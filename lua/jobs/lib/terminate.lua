-- Ends jobs that no worker reports on: cancelled, past their deadline, or given up. The caller commits.
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local leases = require("lib.leases")
local outcomes = require("lib.outcomes")
local profile = require("lib.profile")

local DEFAULT_KEEP_MS = 3600000

local endings = {}

-- Lists a job that expired without ever starting. With no worker, a producer can make these as fast as it
-- submits, so only the last max_queue of them keep their arguments.
local function list_expired(id)
  redis.call("ZADD", keys.expired, string.format("%d", profile.stamps(1)), id)
  if profile.max_queue and not require("lib.workers").any_live() then
    local rank = math.max(1, profile.max_queue)
    outcomes.drop_arguments(redis.call("ZREVRANGE", keys.expired, rank, rank)[1])
  end
end

-- `holder` is given if the job is running, and `keep_ms` by a worker, which knows the task.
function endings.record(entry, holder, state, error_type, message, keep_ms)
  local id, task = entries.read(entry)
  -- A window that ends takes its items with it, as its arguments.
  if entries.term(entry, "window") == "open" then
    require("lib.windows").freeze(entry)
  end
  local past = require("lib.history").read(id)
  local attempts, started, call_us, worker, mark = past.failures + past.crashes, 0, 0, "-", "-"
  if holder then
    started, worker, mark = select(2, leases.read(holder))
    attempts, call_us = attempts + 1, math.max(0, clock.ms - started) * 1000
  end
  local last = past.error ~= "" and cjson.decode(past.error)
  if last then
    message = string.format("%s; its last error was %s: %s", message, last.type, last.message)
  end
  local traceback = state == "expired" and last and last.traceback or ""
  local report = string.format("%s %s %d %d %s %d %s %s\n",
    state, task, attempts, entries.submitted_ms(entry), started, call_us, worker, mark)
    .. cjson.encode({ type = error_type, message = message, traceback = traceback })
  outcomes.detach(id, entry, holder)
  if state == "failed" or state == "expired" and (attempts > 0 or last) then
    outcomes.keep_dead_letter(id, state, report)
  else
    outcomes.keep(id, state, keep_ms or entries.term(entry, "keep") or DEFAULT_KEEP_MS, report)
    if state == "expired" then
      list_expired(id)
    end
  end
  if state == "expired" then
    require("lib.unreported").add(id, holder)
  end
end

-- For a job that the caller takes out of the queue itself, or out of a lease under which it has not started.
function endings.expire_waiting(entry, keep_ms)
  endings.record(entry, nil, "expired", "JobExpired", "the deadline passed while the job waited", keep_ms)
end

-- The entry of a job that has not ended, and its holder if it is running.
function endings.find(id)
  if redis.call("HEXISTS", keys.outcomes, id) == 1 then
    return nil
  end
  local holder = redis.call("HGET", keys.holders, id)
  if holder then
    return not leases.is_spent(holder) and leases.entry(holder) or nil, holder
  end
  return string.match(redis.call("HGET", keys.jobs, id) or "", "^[^\n]+")
end

-- A running job ends at once, but keeps its slot until its worker has stopped the work.
function endings.stop(entry, holder, state, error_type, message)
  if holder then
    local id = entries.read(entry)
    leases.mark(id, holder, "!")
    profile.publish("wake", "stop " .. id)
  else
    require("lib.queue").remove(entry)
  end
  endings.record(entry, holder, state, error_type, message)
end

-- Each call forgets more old outcomes than the `count` that it adds, so they stay bounded with no worker running.
function endings.commit(count)
  outcomes.commit()
  require("lib.retention").step(count + 1)
end

-- Returns the job's size in KiB.
local function expire(id)
  local entry, holder = endings.find(id)
  if not entry then
    redis.call("ZREM", keys.deadlines, id)
    return 0
  end
  local message = "the deadline passed while the job " .. (holder and "ran" or "waited")
  -- The worker's own verdict will come too late to count, and a hang is what a breaker is for.
  if holder and profile.breaker then
    require("lib.breaker").record((leases.read(holder)), true)
  end
  endings.stop(entry, holder, "expired", "JobExpired", message)
  return (select(3, entries.read(entry)))
end

-- Lets a reader see a deadline pass even when no worker is there to sweep it. Returns the size in
-- KiB of the job that it ended, if it ended one.
function endings.expire_if_due(id)
  local deadline = redis.call("ZSCORE", keys.deadlines, id)
  if deadline and tonumber(deadline) <= clock.ms then
    profile.begin_even_if_full()
    local kib = expire(id)
    endings.commit(1)
    return kib
  end
end

-- Returns whether more may be due.
function endings.expire_due(limit)
  local ids, kib = require("lib.due")(keys.deadlines, clock.ms, limit), 0
  for _, id in ipairs(ids) do
    kib = kib + expire(id)
    if kib > 8192 then
      break
    end
  end
  if #ids > 0 then
    endings.commit(#ids)
  end
  return #ids == limit or kib > 8192
end

return endings
