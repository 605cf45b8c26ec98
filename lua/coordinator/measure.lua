-- Reads all that the coordinator needs to know of a profile, at one instant.
--
-- ARGV   the number of timings that the caller has seen so far, and a cursor into the holders ("0" at first)
-- Reply  the next cursor, the time in ms, the start of the oldest lease in this step of the holders or 0;
--        and on the first step also lib/figures.lua's list, since when the oldest job has waited or 0,
--        the histograms (joined by spaces, or nil if unchanged), and for each domain a list of
--        its name, running jobs, queued jobs, those that could start given slots, jobs about to fall due,
--        live workers, their slots, and 1 if one of them took a job since its last heartbeat
-- Cost   O(domains + workers + buckets)
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

local SAMPLE = 100
-- Parked jobs may start if a worker has known their task this recently.
local KNOWN_MS = 60000

if profile.refusal() then
  return profile.refusal()
end

local scan, oldest_lease = redis.call("HSCAN", keys.holders, ARGV[2], "COUNT", 500), nil
for i = 2, #scan[2], 2 do
  oldest_lease = math.min(oldest_lease or math.huge, string.match(scan[2][i], " (%d+)"))
end
if ARGV[2] ~= "0" then
  return { scan[1], clock.ms, oldest_lease or 0 }
end

local function waiting_since()
  local since = tonumber(redis.call("ZRANGE", keys.arrivals, 0, 0, "WITHSCORES")[2] or clock.ms)
  local heads = {
    entries.first(keys.queue, entries.prefix("", "", 0), 1)[1] or false,
    redis.call("ZRANGE", keys.parked_since, 0, 0)[1],
  }
  -- With no worker there, what has fallen due has not been queued yet.
  for _, key in ipairs({ keys.delayed, keys.box_times }) do
    since = math.min(since, tonumber(redis.call("ZRANGE", key, 0, 0, "WITHSCORES")[2] or since))
  end
  for _, head in ipairs(heads) do
    since = head and math.min(since, entries.waits_from(head)) or since
  end
  return since < clock.ms and since or 0
end

local domains, listed = {}, {}

local function domain(name)
  if not domains[name] then
    domains[name] = { name = name, running = 0, queued = 0, ready = 0, due = 0, workers = 0, slots = 0, active = 0 }
    listed[#listed + 1] = domains[name]
  end
  return domains[name]
end

-- The lanes whose turn is next stand for all that have one.
local function within_caps(name)
  local sample, ready = entries.first(keys.turns, name .. "/", SAMPLE), 0
  for _, turn in ipairs(sample) do
    local key = string.match(turn, " (.*)")
    local queued = key == "" and 0 or entries.count(keys.queue, entries.lane(name, key))
    ready = ready + math.min(queued, require("lib.tenants").room(key))
  end
  local keyed = ready > 0 and math.ceil(ready * entries.count(keys.turns, name .. "/") / #sample) or 0
  return keyed + entries.count(keys.queue, entries.lane(name, ""))
end

domain("").running = redis.call("ZCARD", keys.leases) - entries.count(keys.seats, "domain/")
for name in entries.domains(keys.seats, "domain/") do
  if name ~= "*" then
    domain(name).running = entries.count(keys.seats, "domain/" .. name .. "/")
  end
end
for name in entries.domains(keys.queue, "") do
  domain(name).queued = entries.count(keys.queue, name .. "/")
  domain(name).ready = profile.key_budget and within_caps(name) or domain(name).queued
end
for _, task in ipairs(redis.call("ZREVRANGE", keys.parked_tasks, 0, 9)) do
  local is_known = redis.call("ZSCORE", keys.parked_tasks, task) + KNOWN_MS > clock.ms
  for name in entries.domains(keys.parked, task .. " ") do
    local found, count = domain(name), entries.count(keys.parked, task .. " " .. name .. "/")
    found.queued, found.ready = found.queued + count, found.ready + (is_known and count or 0)
  end
end

for _, member in ipairs(redis.call("ZRANGEBYSCORE", keys.worker_times, "(" .. clock.ms, "+inf")) do
  local found = domain(string.match(member, "^[^/]*"))
  found.workers = found.workers + 1
  local slots, active = string.match(redis.call("HGET", keys.workers, member), "^%d+ %d (%d+) (%d)")
  found.slots, found.active = found.slots + slots, math.max(found.active, active)
end

-- The first of the jobs that are about to fall due stand for the rest, in their domains and key caps.
local soon = clock.ms + tonumber(redis.call("HGET", keys.state, "scale_lead"))
local delayed = redis.call("ZCOUNT", keys.delayed, "-inf", soon)
if delayed > 0 then
  local sample, of_key = require("lib.due")(keys.delayed, soon, SAMPLE), {}
  for _, entry in ipairs(sample) do
    local name, key = entries.place(entry)
    of_key[key] = (of_key[key] or 0) + 1
    if key == "" or not profile.key_budget then
      domain(name).due = domain(name).due + delayed / #sample
    elseif of_key[key] <= profile.key_budget then
      domain(name).due = domain(name).due + 1
    end
  end
end
-- Overdue jobs behind the sample may be of any domain, and any one worker would queue them all.
if delayed > SAMPLE and redis.call("ZCOUNT", keys.delayed, "-inf", clock.ms - 5000) > SAMPLE then
  domain("").due = math.max(1, domain("").due)
end
for _, entry in ipairs(redis.call("ZRANGE", keys.benched, 0, 0)) do
  local found = domain((entries.place(entry)))
  found.due = found.due + 1
end
domain("").due = domain("").due + redis.call("ZCOUNT", keys.box_times, "-inf", soon)
  + redis.call("ZCOUNT", keys.schedules, "-inf", soon)

for i, found in ipairs(listed) do
  listed[i] = {
    found.name, found.running, found.queued, found.ready, math.ceil(found.due - 1e-6), found.workers, found.slots,
    found.active,
  }
end
local changed = (redis.call("HGET", keys.timings, "count") or "0") ~= ARGV[1]
return {
  scan[1], clock.ms, oldest_lease or 0, require("lib.figures"), waiting_since(),
  changed and table.concat(redis.call("HGETALL", keys.timings), " ") or false, listed,
}
