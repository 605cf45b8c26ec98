-- What lib/repair.lua checks before any job may start again, in order. Each check names a key, and visits
-- its members. A visit may return how many bytes it read.
--
-- Two keys hold the truth: a job with an outcome has ended, and any other with a record in `jobs` has yet
-- to end. All the rest is made to agree with them.
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local leases = require("lib.leases")
local queue = require("lib.queue")
local tenants = require("lib.tenants")
local windows = require("lib.windows")

-- Counts that have no index to check them by are made afresh, if that takes no more reads than this.
local MOST_TO_RECOUNT = 1000

local function has(hash, field)
  return redis.call("HEXISTS", hash, field) == 1
end

local function is_unfinished(id)
  return has(keys.jobs, id) and not has(keys.outcomes, id)
end

-- The entry of an unfinished job, and the bytes that it took to read.
local function entry_of(id)
  local record = not has(keys.outcomes, id) and redis.call("HGET", keys.jobs, id) or ""
  return string.match(record, "^[^\n]+"), #record
end

local function places_of(entry)
  local count = 0
  for _, key in ipairs({ keys.queue, keys.delayed, keys.benched }) do
    count = count + (redis.call("ZSCORE", key, entry) and 1 or 0)
  end
  return count
end

local function check_holder(id)
  local holder = redis.call("HGET", keys.holders, id)
  local domain, key = entries.place(leases.entry(holder))
  if leases.is_spent(holder) == is_unfinished(id) then
    leases.mark(id, holder, is_unfinished(id) and "-" or "!")
  end
  if not redis.call("ZSCORE", keys.leases, id) then
    leases.extend({ id })
  end
  if domain ~= "" then
    redis.call("ZADD", keys.seats, 0, "domain/" .. domain .. "/" .. id)
  end
  if key ~= "" then
    tenants.take_seat(key, id)
  end
end

-- A lease stands above a place in the queue, since its work may be running.
local function check_place(key)
  return function(entry)
    local id = entries.read(entry)
    local stored, bytes = entry_of(id)
    if stored ~= entry or has(keys.holders, id) or places_of(entry) > 1 then
      redis.call("ZREM", key, entry)
    end
    return bytes
  end
end

local function check_job(id)
  local entry, bytes = entry_of(id)
  if not entry then
    local outcome = redis.call("HGET", keys.outcomes, id) or ""
    if outcome == "" or string.match(outcome, "^%d+ %d+ succeeded ") then
      redis.call("HDEL", keys.jobs, id)
    end
    return #outcome
  end
  local window = entries.term(entry, "window")
  if window and not windows.finish_freeze(entry) and window == "open" then
    -- Its key never heard of it, and it has no items.
    queue.remove(entry)
    redis.call("HDEL", keys.jobs, id)
    return bytes
  end
  local deadline, unique = entries.term(entry, "deadline"), entries.term(entry, "unique")
  local _, key = entries.place(entry)
  if deadline then
    redis.call("ZADD", keys.deadlines, deadline, id)
  end
  if unique then
    redis.call("HSETNX", keys.unique, unique, id)
  end
  if key ~= "" then
    redis.call("HSETNX", keys.key_jobs, key, 1)
  end
  if redis.call("ZSCORE", keys.queue, entry) then
    queue.add(entry)
  elseif not has(keys.holders, id) and places_of(entry) == 0 then
    queue.delay(entry, tonumber(entries.term(entry, "due") or clock.ms))
  end
  return bytes
end

local function check_seat(seat)
  local kind, name, id = string.match(seat, "^(%a+)/([^/]*)/(.*)")
  if has(keys.holders, id) then
    return
  end
  local entry, bytes = entry_of(id)
  if kind == "domain" then
    redis.call("ZREM", keys.seats, seat)
  elseif not entry or redis.call("ZSCORE", keys.queue, entry) then
    tenants.leave_seat(name, id)
  end
  return bytes
end

local function check_turn(turn)
  local domain, key = string.match(turn, "^([^/]*)/%S+ (.*)")
  if redis.call("HGET", keys.turn_of, entries.lane(domain, key)) ~= turn then
    redis.call("ZREM", keys.turns, turn)
  end
end

local function check_lane(lane)
  local domain, key = string.match(lane, "^([^/]*)/([^/]*)")
  redis.call("ZADD", keys.turns, 0, redis.call("HGET", keys.turn_of, lane))
  tenants.refile(domain, key)
end

local function check_blocked(member)
  local key, domain = string.match(member, "^([^/]*)/(.*)")
  redis.call("ZREM", keys.blocked, member)
  tenants.refile(domain, key)
end

-- How many jobs of each key wait outside the queue. With too many to count, any key may have them all.
local set_aside

local function jobs_set_aside(key)
  local total = redis.call("ZCARD", keys.delayed) + redis.call("ZCARD", keys.benched)
  if total > MOST_TO_RECOUNT then
    return total, false
  elseif not set_aside then
    set_aside = {}
    for _, place in ipairs({ keys.delayed, keys.benched }) do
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
  local seats = entries.first(keys.seats, "key/" .. key .. "/", -1)
  for _, seat in ipairs(seats) do
    local holder = redis.call("HGET", keys.holders, string.match(seat, "[^/]*$"))
    count = count + (holder and not leases.is_spent(holder) and 1 or 0)
  end
  for domain in entries.domains(keys.queue, "") do
    count = count + entries.count(keys.queue, entries.lane(domain, key))
  end
  local stored = tonumber(redis.call("HGET", keys.key_jobs, key))
  if count < stored or count > stored and is_exact then
    tenants.count_jobs(key, count - stored)
  end
  return 256 * #seats
end

local function check_box(name)
  local box = windows.open(name)
  if box.job and not is_unfinished(box.job) and not has(keys.holders, box.job) then
    box.job = nil
  end
  windows.save(box)
end

local function recount_windows()
  if redis.call("HLEN", keys.boxes) > MOST_TO_RECOUNT then
    return
  end
  local items, open_jobs = 0, 0
  for _, name in ipairs(redis.call("HKEYS", keys.boxes)) do
    local box = windows.open(name)
    -- The record of an open window is only its entry.
    local entry = box.job and redis.call("HSTRLEN", keys.jobs, box.job) < 8192 and entry_of(box.job)
    items = items + box.next - box.first
    open_jobs = open_jobs + (entry and entries.term(entry, "window") == "open" and 1 or 0)
  end
  redis.call("HSET", keys.state, "windows:items", items, "windows:open_jobs", open_jobs)
end

local function hash_where(hash, belongs)
  return { hash = hash, visit = function(field)
    if not belongs(field) then
      redis.call("HDEL", hash, field)
    end
  end }
end

local function zset_where(zset, belongs)
  return { zset = zset, visit = function(member)
    if not belongs(member) then
      redis.call("ZREM", zset, member)
    end
  end }
end

local function is_box(name)
  return has(keys.boxes, name)
end

local function never()
  return false
end

return {
  { hash = keys.holders, visit = check_holder },
  -- Parked jobs go back to the queue with all others that are nowhere, and workers set them aside again.
  { zset = keys.parked, visit = function(member)
    require("lib.parking").remove(string.match(member, " (.*)"))
  end },
  zset_where(keys.parked_since, never),
  zset_where(keys.parked_tasks, never),
  { zset = keys.delayed, visit = check_place(keys.delayed) },
  { zset = keys.benched, visit = check_place(keys.benched) },
  { zset = keys.queue, visit = check_place(keys.queue) },
  hash_where(keys.unique, function(digest)
    return is_unfinished(redis.call("HGET", keys.unique, digest))
  end),
  { zset = keys.turns, visit = check_turn },
  { hash = keys.jobs, visit = check_job },
  { zset = keys.seats, visit = check_seat },
  { hash = keys.turn_of, visit = check_lane },
  { zset = keys.blocked, visit = check_blocked },
  { hash = keys.boxes, visit = check_box, last = recount_windows },
  { hash = keys.key_jobs, visit = check_key_count },
  zset_where(keys.arrivals, function(entry)
    return redis.call("ZSCORE", keys.queue, entry)
  end),
  zset_where(keys.deadlines, is_unfinished),
  hash_where(keys.history, is_unfinished),
  zset_where(keys.box_times, is_box),
  zset_where(keys.box_expiry, is_box),
  zset_where(keys.stuck, function(name)
    return windows.open(name).job
  end),
  hash_where(keys.items, function(field)
    local name, number = string.match(field, "^(.*)/(%d+)$")
    local box = windows.open(name)
    return box.kept <= tonumber(number) and tonumber(number) < box.next
  end),
  hash_where(keys.workers, function(member)
    return redis.call("ZSCORE", keys.worker_times, member)
  end),
  hash_where(keys.orders, function(member)
    return has(keys.workers, member)
  end),
}
