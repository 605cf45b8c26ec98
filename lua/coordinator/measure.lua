-- Reads all that the coordinator needs to know of a profile, at one instant.
--
-- Args   timings_seen      the stamps of the timings that the caller has, joined by a space; see timings.lua
--        lead_ms           how far ahead to count jobs that fall due, if that is further than the profile's `lead`
--        cursor            into the leases; "0" at first
-- Reply  now_ms
--        cursor            the next
--        oldest_lease_ms   the start of the oldest lease in this step, if there is any
--        leases            JSON: for each domain in this step, the sample of its `jobs`, how many leases each of its
--                          named `slots` has, and when the `newest` began
--        and on the first step
--        metrics           see metrics.lua
--        timings           names and counts joined by spaces, if they have changed
--        domains           JSON: for each its running and queued jobs, those that are `ready` to start given slots,
--                          those `due_soon`, its live workers, their slots, whether one has been `active`, those
--                          that are `accepting` jobs, their slots, those of them that are `loading`, and a sample
--                          of its waiting `jobs`. A sample counts jobs by "<task> <resources>".
--        due               JSON: groups of the jobs that are due soon, each as the ms until its first and its last
--                          job, and its size
--        load_seconds      the longest that a live worker's last child took to become ready, if any has
-- Cost   O(domains + workers + buckets)
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local key_counts = require("admission.lib.key_counts")
local key_limits = require("admission.lib.key_limits")
local leases = require("leases.lib.leases")
local metrics = require("profiles.lib.metrics")
local script = require("core.script")
local util = require("core.util")
local workers = require("workers.lib.workers")

local SAMPLE = 100
local DUE_GROUPS = 10
-- Jobs that were set aside may start if a worker has known their task this recently.
local KNOWN_MS = 60000

local domains, due = {}, {}

local function domain(name)
  domains[name] = domains[name] or {
    running = 0, queued = 0, ready = 0, due_soon = 0, jobs = {},
    workers = 0, slots = 0, active = 0, accepting = 0, accepting_slots = 0, loading = 0,
  }
  return domains[name]
end

local function add_to_sample(jobs, entry)
  local _, task, _, resources = entries.read(entry)
  jobs[task .. " " .. resources] = (jobs[task .. " " .. resources] or 0) + 1
end

-- How many of a domain's queued jobs the keys' limits let start, estimated from the subqueues whose turn is next.
local function within_caps(name)
  local sample, ready = util.first(keys.turns, name .. "/", SAMPLE), 0
  for _, turn in ipairs(sample) do
    local key = string.match(turn, " (.*)")
    local subqueue = entries.subqueue(name, key)
    local first = key ~= "" and util.first(keys.queue, subqueue, 1)[1]
    if first then
      local fitting = math.floor(key_counts.room(key) / entries.weight(first))
      ready = ready + math.min(util.count(keys.queue, subqueue), fitting, key_counts.starts(key))
    end
  end
  local keyed = ready > 0 and math.ceil(ready * util.count(keys.turns, name .. "/") / #sample) or 0
  return keyed + util.count(keys.queue, entries.subqueue(name, ""))
end

local function count_jobs()
  local has_key_limits = key_limits.default_budget or key_limits.default_rate or key_limits.has_extras
  domain("").running = leases.count_in("")
  for name in util.domains(keys.running, "domain/") do
    if name ~= "*" then
      domain(name).running = leases.count_in(name)
    end
  end
  for name in util.domains(keys.queue, "") do
    domain(name).queued = util.count(keys.queue, name .. "/")
    domain(name).ready = has_key_limits and within_caps(name) or domain(name).queued
    for _, entry in ipairs(util.first(keys.queue, name .. "/", SAMPLE / 2)) do
      add_to_sample(domain(name).jobs, entry)
    end
  end
  for _, task in ipairs(redis.call("ZREVRANGE", keys.unknown_tasks, 0, 9)) do
    local is_known = redis.call("ZSCORE", keys.unknown_tasks, task) + KNOWN_MS > clock.ms
    for name in util.domains(keys.unknown, task .. " ") do
      local found, count = domain(name), util.count(keys.unknown, task .. " " .. name .. "/")
      found.queued, found.ready = found.queued + count, found.ready + (is_known and count or 0)
    end
  end
end

local function count_workers()
  for _, member in ipairs(workers.live()) do
    local found, record = domain(string.match(member, "^[^/]*")), redis.call("HGET", keys.workers, member)
    local accepting, slots, active = string.match(record, "^%d+ (%d) (%d+) (%d)")
    found.workers, found.slots, found.active = found.workers + 1, found.slots + slots, math.max(found.active, active)
    found.accepting, found.accepting_slots = found.accepting + accepting, found.accepting_slots + accepting * slots
    found.loading = found.loading + (string.find(record, '"loading":', 1, true) and 1 or 0)
    local seconds = string.match(record, '"load_seconds": ?([%d.]+)')
    if seconds and tonumber(seconds) >= tonumber(reply.load_seconds or 0) then
      reply.load_seconds = seconds
    end
  end
end

-- Adds those of a sorted set that are due by then to `due`, and returns how many they are.
local function group_due(key, soon)
  local function ms_until(rank)
    return redis.call("ZRANGE", key, rank, rank, "WITHSCORES")[2] - clock.ms
  end
  local count = redis.call("ZCOUNT", key, "-inf", soon)
  local size = math.ceil(count / DUE_GROUPS)
  for first = 0, count - 1, math.max(size, 1) do
    local last = math.min(first + size, count) - 1
    due[#due + 1] = { ms_until(first), ms_until(last), last - first + 1 }
  end
  return count
end

local function add_due(name, count)
  domain(name).due_soon = domain(name).due_soon + count
end

-- Only a worker relays an outbox for sure, and sees to it that a deadline which passes reaches the rest of a flow.
local function flows_need_worker()
  local has_flows = redis.call("EXISTS", keys.flows) == 1 or util.has(keys.state, "peers")
  return not workers.any_live()
    and (redis.call("EXISTS", keys.outbox) == 1 or has_flows and #util.due(keys.deadlines, clock.ms, 1) > 0)
end

-- The domains and keys of the jobs that are about to fall due are estimated from the first of them.
local function count_due_soon()
  local soon = clock.ms + math.max(redis.call("HGET", keys.state, "scale_lead"), args.lead_ms)
  local delayed = group_due(keys.delayed, soon)
  local sample, of_key = delayed > 0 and util.due(keys.delayed, soon, SAMPLE) or {}, {}
  for _, entry in ipairs(sample) do
    local name, key = entries.place(entry)
    of_key[key] = (of_key[key] or 0) + 1
    add_to_sample(domain(name).jobs, entry)
    if not key_limits.budget(key) then
      add_due(name, delayed / #sample)
    elseif of_key[key] * entries.weight(entry) <= key_limits.budget(key) then
      add_due(name, 1)
    end
  end
  -- Overdue jobs behind the sample may be of any domain, and any one worker would queue them all.
  if delayed > SAMPLE and redis.call("ZCOUNT", keys.delayed, "-inf", clock.ms - 5000) > SAMPLE then
    domain("").due_soon = math.max(1, domain("").due_soon)
  end
  for _, entry in ipairs(redis.call("ZRANGE", keys.failed_trials, 0, 0)) do
    add_due((entries.place(entry)), 1)
  end
  -- Jobs that were too large may fit since a limit changed, and only a worker queues them again.
  for _, entry in ipairs(util.has(keys.state, "review_before") and redis.call("ZRANGE", keys.oversized, 0, 0) or {}) do
    add_due((entries.place(entry)), 1)
  end
  add_due("", group_due(keys.buffer_times, soon) + group_due(keys.schedule_times, soon))
  if flows_need_worker() then
    domain("").due_soon = math.max(1, domain("").due_soon)
  end
  for _, found in pairs(domains) do
    found.due_soon = math.max(0, math.ceil(found.due_soon - 1e-6))
  end
end

-- Takes ids and records in turn.
local function read_leases(page)
  local found = {}
  for i = 2, #page, 2 do
    local lease = leases.read("", page[i])
    local name = entries.place(lease.entry)
    reply.oldest_lease_ms = math.min(reply.oldest_lease_ms or math.huge, lease.started)
    if name ~= "*" and not lease.is_reserved then
      found[name] = found[name] or { jobs = {}, slots = {}, newest = 0 }
      found[name].newest = math.max(found[name].newest, lease.started)
      if i <= SAMPLE then
        add_to_sample(found[name].jobs, lease.entry)
      end
      if string.find(lease.slot, "/", 1, true) then
        found[name].slots[lease.slot] = (found[name].slots[lease.slot] or 0) + 1
      end
    end
  end
  reply.leases = cjson.encode(found)
end

return script.read(function()
  local scan = redis.call("HSCAN", keys.lease_records, args.cursor, "COUNT", 500)
  reply.now_ms, reply.cursor = clock.ms, scan[1]
  read_leases(scan[2])
  if args.cursor == "0" then
    count_jobs()
    count_workers()
    count_due_soon()
    reply.metrics, reply.domains = metrics.read(), cjson.encode(domains)
    reply.due = cjson.encode(due)
    local stamps = redis.call("HMGET", keys.state, "timed:waits", "timed:calls")
    reply.timings = (stamps[1] or "0") .. " " .. (stamps[2] or "0") ~= args.timings_seen
      and table.concat(redis.call("HGETALL", keys.timings), " ")
  end
end)
