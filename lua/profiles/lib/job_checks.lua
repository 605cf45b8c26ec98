-- What repair.lua checks before any job may start again.
--
-- Two keys hold the truth: a job with an outcome has ended, and any other with a record in `jobs` has yet
-- to end. All the rest is made to agree with them.
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local flow_checks = require("flows.lib.flow_checks")
local hooks = require("jobs.lib.hooks")
local key_counts = require("admission.lib.key_counts")
local leases = require("leases.lib.leases")
local outcomes = require("outcomes.lib.outcomes")
local queue = require("queue.lib.queue")
local records = require("jobs.lib.records")
local turns = require("queue.lib.turns")
local unknown = require("queue.lib.unknown")
local unknown_turns = require("queue.lib.unknown_turns")
local util = require("core.util")
local window_checks = require("windows.lib.window_checks")
local windows = require("windows.lib.windows")

-- Counts that have no index to check them by are made afresh, if that takes no more reads than this.
local MOST_TO_RECOUNT = 1000

local job_checks = {}

-- The entry of an unfinished job, and the bytes that it took to read.
local function entry_of(id)
  if util.has(keys.outcomes, id) then
    return nil, 0
  end
  local entry, envelope = records.read(id)
  return entry, #(envelope or "")
end

local function places_of(entry)
  local count = 0
  for _, key in ipairs({ keys.queue, keys.delayed, keys.failed_trials, keys.oversized, keys.pending, keys.flows }) do
    count = count + (redis.call("ZSCORE", key, entry) and 1 or 0)
  end
  return count
end

local function keep_listed(key, id)
  if not redis.call("ZSCORE", key, id) then
    leases.list(key, { id })
  end
end

local function check_lease(id)
  local lease = leases.find(id)
  local domain, key = entries.place(lease.entry)
  if lease.has_job ~= records.is_unfinished(id) then
    leases.update(lease, "state", lease.has_job and "ended" or "running")
  end
  -- A lease that may have a slot keeps it.
  if redis.call("ZSCORE", keys.leases, id) or not (lease.is_reserved or redis.call("ZSCORE", keys.reserved, id)) then
    redis.call("ZREM", keys.reserved, id)
    keep_listed(keys.leases, id)
    leases.index(id, domain, lease.slot)
  else
    keep_listed(keys.reserved, id)
  end
  if key ~= "" then
    key_counts.count_as_running(key, id, entries.weight(lease.entry))
  end
end

-- A job that has both a lease and a place keeps the lease, since its work may be running.
local function check_place(key)
  return { zset = key, visit = function(entry)
    local id = entries.read(entry)
    local stored, bytes = entry_of(id)
    if stored ~= entry or util.has(keys.lease_records, id) or places_of(entry) > 1 then
      redis.call("ZREM", key, entry)
    end
    return bytes
  end }
end

local function delete_job(id, entry)
  local lease = leases.find(id)
  if lease then
    leases.update(lease, "state", "ended")
  end
  queue.remove(entry)
  redis.call("HDEL", keys.jobs, id)
end

local function check_job(id)
  local entry, envelope = records.read(id)
  local outcome = redis.call("HGET", keys.outcomes, id)
  if entry and outcome and hooks.wants_outcome(entry) then
    hooks.on_recorded({ entry }, { id })
  end
  if not entry or outcome and outcomes.state(outcome) == "succeeded" then
    redis.call("HDEL", keys.jobs, id)
    return #(outcome or "")
  end
  local is_wanted, bytes = true, #envelope
  if entries.option(entry, "window") then
    is_wanted, bytes = windows.restore(entry, envelope)
  end
  if outcome then
    return bytes + #outcome
  elseif not is_wanted then
    delete_job(id, entry)
    return bytes
  end
  local deadline, unique = entries.option(entry, "deadline"), entries.option(entry, "unique")
  local _, key = entries.place(entry)
  if deadline then
    redis.call("ZADD", keys.deadlines, deadline, id)
  end
  for digest in entries.digests(unique) do
    redis.call("HSETNX", keys.unique, digest, id)
  end
  if key ~= "" then
    redis.call("HSETNX", keys.key_jobs, key, 1)
  end
  local lease = leases.find(id)
  if entries.option(entry, "flow") then
    flow_checks.restore(id, entry)
  elseif redis.call("ZSCORE", keys.queue, entry) then
    queue.add(entry)
  elseif not lease and places_of(entry) == 0 then
    queue.delay(entry, tonumber(entries.option(entry, "due") or clock.ms))
  elseif lease and lease.entry ~= entry then
    -- The job has been given its resources, and must not go back to the queue without them.
    leases.update(lease, "entry", entry)
  end
  return bytes
end

local function check_running(member)
  local kind, name, id = string.match(member, "^(%a+)/(.*)/([^/]*)$")
  local lease = leases.find(id)
  local is_of_key = kind == "key" or kind == "weight"
  if lease and (is_of_key or redis.call("ZSCORE", keys.leases, id) and (kind ~= "slot" or lease.slot == name)) then
    return
  end
  local entry, bytes = entry_of(id)
  if kind ~= "key" then
    redis.call("ZREM", keys.running, member)
  elseif not entry or redis.call("ZSCORE", keys.queue, entry) then
    key_counts.stop_counting({ name }, { id })
  end
  return bytes
end

local function check_turn(turn)
  local domain, key = string.match(turn, "^([^/]*)/%S+ (.*)")
  if redis.call("HGET", keys.turn_of, entries.subqueue(domain, key)) ~= turn then
    redis.call("ZREM", keys.turns, turn)
  end
end

local function check_subqueue(subqueue)
  local domain, key = string.match(subqueue, "^([^/]*)/([^/]*)")
  redis.call("ZADD", keys.turns, 0, redis.call("HGET", keys.turn_of, subqueue))
  if unknown_turns.is_line(domain) then
    unknown_turns.update(domain, key)
  else
    turns.update(domain, key)
  end
end

local function check_blocked(member)
  local key, domain = string.match(member, "^([^/]*)/(.*)")
  redis.call("ZREM", keys.blocked, member)
  turns.update(domain, key)
end

local set_aside

-- How many of a key's jobs wait outside the queue, and whether that is exact. With too many to count, any key may have
-- them all.
local function jobs_set_aside(key)
  local places, total = { keys.delayed, keys.failed_trials, keys.oversized, keys.pending, keys.flows }, 0
  for _, place in ipairs(places) do
    total = total + redis.call("ZCARD", place)
  end
  if total > MOST_TO_RECOUNT then
    return total, false
  elseif not set_aside then
    set_aside = {}
    for _, place in ipairs(places) do
      for _, entry in ipairs(redis.call("ZRANGE", place, 0, -1)) do
        local _, its_key = entries.place(entry)
        set_aside[its_key] = (set_aside[its_key] or 0) + 1
      end
    end
  end
  return set_aside[key] or 0, true
end

local function check_key_count(key)
  local count, is_exact = jobs_set_aside(key)
  local members = util.first(keys.running, "key/" .. key .. "/", -1)
  for _, member in ipairs(members) do
    local lease = leases.find(string.match(member, "[^/]*$"))
    count = count + (lease and lease.has_job and 1 or 0)
  end
  for domain in util.domains(keys.queue, "") do
    count = count + util.count(keys.queue, entries.subqueue(domain, key))
  end
  local stored = tonumber(redis.call("HGET", keys.key_jobs, key))
  if count < stored or count > stored and is_exact then
    key_counts.count_jobs({ key }, count - stored)
  end
  return 256 * #members
end

-- The checks, in order; repair.lua gives their form.
function job_checks.all()
  local checks = {
    { hash = keys.lease_records, visit = check_lease },
    -- The job's next lease may go in the other of these two, and must not be recovered when this one runs out.
    { zset = keys.leases, keep = leases.find },
    { zset = keys.reserved, keep = leases.find },
    -- Jobs of unknown tasks go back to the queue with all others that are nowhere, and workers set them aside again.
    { zset = keys.unknown, visit = function(member)
      local group, entry = string.match(member, "^(%S+) (.*)")
      unknown.remove(entry, group)
    end },
    { zset = keys.unknown_since, keep = function() end },
    { zset = keys.unknown_tasks, keep = function() end },
    check_place(keys.flows),
    check_place(keys.pending),
    check_place(keys.delayed),
    check_place(keys.failed_trials),
    check_place(keys.oversized),
    check_place(keys.queue),
    { hash = keys.unique, keep = function(digest)
      -- A dead letter that is queued again keeps its id, and not its unique value.
      local entry = entry_of(redis.call("HGET", keys.unique, digest))
      return entry and string.find(entries.option(entry, "unique") or "", digest, 1, true) ~= nil
    end },
    { zset = keys.turns, visit = check_turn },
    { hash = keys.jobs, visit = check_job },
    { zset = keys.running, visit = check_running },
    { hash = keys.turn_of, visit = check_subqueue },
    { zset = keys.blocked, visit = check_blocked },
    { hash = keys.key_jobs, visit = check_key_count },
    { zset = keys.arrivals, keep = function(entry)
      return redis.call("ZSCORE", keys.queue, entry)
    end },
    { zset = keys.deadlines, keep = records.is_unfinished },
    { hash = keys.attempts, keep = records.is_unfinished },
    { hash = keys.checkpoints, keep = function(id)
      return util.has(keys.jobs, id)
    end },
    { hash = keys.attempt_history, keep = function(id)
      return util.has(keys.jobs, id) or util.has(keys.outcomes, id)
    end },
    { hash = keys.workers, keep = function(member)
      return redis.call("ZSCORE", keys.worker_times, member)
    end },
    { hash = keys.instructions, keep = function(member)
      return util.has(keys.workers, member)
    end },
  }
  for _, more in ipairs({ window_checks.all(MOST_TO_RECOUNT), flow_checks.all() }) do
    for _, check in ipairs(more) do
      checks[#checks + 1] = check
    end
  end
  return checks
end

return job_checks
