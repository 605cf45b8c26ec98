-- The part of a profile's metrics that says what is due, and what the workers are doing about it.
local buffers = require("windows.lib.buffers")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local next_job = require("queue.lib.next_job")
local util = require("core.util")
local windows = require("windows.lib.windows")

-- How many leases, schedules and workers are looked at.
local SAMPLE = 100
-- A tick that could not be fired is looked at again within this time; see fire_ticks.lua.
local TICK_RETRY_MS = 60000

local wait_metrics = {}

local function first_score(key)
  return tonumber(redis.call("ZRANGE", key, 0, 0, "WITHSCORES")[2] or clock.ms)
end

local function count_due(key)
  return redis.call("ZCOUNT", key, "-inf", clock.ms)
end

-- Since when a delayed job or a window has been due, and not queued. Only a worker queues them.
local function due_since()
  return math.min(clock.ms, first_score(keys.delayed), first_score(keys.buffer_times))
end

local function queued_since()
  local since = first_score(keys.arrivals)
  local heads = {
    util.first(keys.queue, entries.PLAIN, 1)[1] or false, redis.call("ZRANGE", keys.unknown_since, 0, 0)[1],
  }
  for _, head in ipairs(heads) do
    since = head and math.min(since, entries.waits_from(head)) or since
  end
  return since
end

-- The id of the schedule whose tick has been due the longest, and since when.
local function latest_schedule()
  local ids, since, latest = util.due(keys.schedule_times, clock.ms + TICK_RETRY_MS, SAMPLE), clock.ms + 1, ""
  for i, state in ipairs(ids[1] and redis.call("HMGET", keys.schedule_states, unpack(ids)) or {}) do
    local tick = tonumber(string.match(state or "", "^%d+ %d+ %d+ (%d+)") or since)
    if tick < since then
      since, latest = tick, ids[i]
    end
  end
  return latest, math.min(since, clock.ms)
end

-- Jobs whose lease has run out, and that nobody has put back in the queue.
local function lost_jobs()
  local count = 0
  for _, key in ipairs({ keys.leases, keys.reserved }) do
    local sample, with_job = util.due(key, clock.ms, SAMPLE), 0
    for _, id in ipairs(sample) do
      with_job = with_job + ((leases.find(id) or {}).has_job and 1 or 0)
    end
    count = count + (with_job > 0 and math.ceil(with_job * count_due(key) / #sample) or 0)
  end
  return count
end

-- Keys whose next window is ready, and waits for the one that is running.
local function busy_window_keys()
  local count = 0
  if tonumber(redis.call("HGET", keys.state, "windows:items") or 0) > 0 then
    for _, id in ipairs(redis.call("ZRANGE", keys.leases, 0, SAMPLE - 1)) do
      local range = redis.call("HGET", keys.windows, id)
      local lease = range and leases.find(id)
      if lease then
        count = count + (buffers.is_ready(windows.buffer_of(lease.entry)) and 1 or 0)
      end
    end
  end
  return count
end

-- By domain, of the workers that take jobs and as of their last heartbeats: their `slots`, how many are `busy`, and
-- whether one is `active`. With more workers than the sample, the slots of all are not known.
local function read_workers()
  local found = {}
  local live = redis.call("ZREVRANGEBYSCORE", keys.worker_times, "+inf", "(" .. clock.ms, "LIMIT", 0, SAMPLE + 1)
  for i, record in ipairs(live[1] and redis.call("HMGET", keys.workers, unpack(live)) or {}) do
    local slots, active = string.match(record or "", "^%d+ 1 (%d+) (%d)")
    if slots then
      local name = string.match(live[i], "^[^/]*")
      local own = found[name] or { slots = 0, busy = 0 }
      own.slots, own.busy = own.slots + slots, own.busy + (string.match(record, '"running": ?(%d+)') or 0)
      own.active, found[name] = own.active or active == "1", own
    end
  end
  return found, #live <= SAMPLE
end

-- For each domain that has a worker, and a job that its key's limits let start: "<domain>/full" if the workers' slots
-- are all busy, "<domain>/idle" if they neither run jobs nor have just taken one, and otherwise "<domain>/working".
local function ready_domains()
  local found, workers, has_all = {}, nil, nil
  for name in util.domains(keys.queue, "") do
    if tonumber(redis.call("ZSCORE", keys.domains, name) or 0) > clock.ms and next_job.in_domain(name) then
      if not workers then
        workers, has_all = read_workers()
      end
      local own, running = workers[name], leases.count_in(name)
      -- The leases are newer than the heartbeats, but a batch has many leases in one slot.
      local is_exact = has_all and util.count(keys.running, "slot/") == 0
      local is_full = own and running > 0 and (is_exact and running or own.busy) >= own.slots
      local is_idle = running == 0 and not (own and own.active)
      found[#found + 1] = name .. (is_full and "/full" or is_idle and "/idle" or "/working")
    end
  end
  return table.concat(found, " ")
end

function wait_metrics.read()
  local due, schedule, tick = due_since(), latest_schedule()
  return {
    waiting_ms = clock.ms - math.min(due, queued_since()),
    overdue_ms = clock.ms - due,
    due_jobs = count_due(keys.delayed),
    due_windows = count_due(keys.buffer_times),
    due_schedule = schedule,
    due_schedule_ms = clock.ms - tick,
    lost_jobs = lost_jobs(),
    busy_window_keys = busy_window_keys(),
    live_domains = redis.call("ZCOUNT", keys.domains, "(" .. clock.ms, "+inf"),
    ready_domains = ready_domains(),
  }
end

return wait_metrics
