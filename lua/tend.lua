-- One bounded step of everything that falls due with time: recovers leases that ran out, gives up on
-- jobs that no worker knows, and forgets old outcomes, dead letters and receipts. Any worker may call
-- it at any time. The reply doubles as the worker's slow poll.
--
-- ARGV   1 to recover leases, or 0 to leave them
-- Reply  lease in ms, ms until more is due (0: call again now), 1 if a job waits beside a free slot,
--        leases recovered, jobs given up
-- Cost   O(STEP * log backlog)
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local leases = require("lib.leases")
local outcomes = require("lib.outcomes")
local parking = require("lib.parking")
local profile = require("lib.profile")
local queue = require("lib.queue")
local receipts = require("lib.receipts")
local words = require("lib.words")

local STEP = 200
local UNKNOWN_TASK_MS = 86400000

if profile.refusal() then
  return profile.refusal()
end
profile.proceed_when_full()

local function due(key, time)
  return redis.call("ZRANGEBYSCORE", key, "-inf", time, "LIMIT", 0, STEP)
end

-- Each of these returns how much of a step it used.

local function recover_leases()
  local ids = due(keys.leases, clock.ms)
  if #ids > 0 then
    for _, holder in ipairs(redis.call("HMGET", keys.holders, unpack(ids))) do
      queue.put_back(leases.entry(holder), "lost")
    end
    leases.drop(ids)
    profile.count("leases_lost", #ids)
    profile.publish("wake", "")
  end
  return #ids
end

local function give_up_unknown()
  local old = parking.older_than(UNKNOWN_TASK_MS, STEP)
  if #old > 0 then
    parking.remove(old)
    for _, entry in ipairs(old) do
      local id, task = entries.read(entry)
      local message = "for a day, no worker knew a task named '" .. task .. "'"
      outcomes.fail(id, outcomes.report(entry, "failed", "UnknownTask", message))
    end
    outcomes.commit()
  end
  return #old
end

local function forget_outcomes()
  local batches, ids = due(keys.expiry, clock.ms), {}
  local used = 0
  while used < #batches and #ids < 10 * STEP do
    used = used + 1
    for _, id in ipairs(words(batches[used])) do
      ids[#ids + 1] = id
    end
  end
  if used > 0 then
    redis.call("HDEL", keys.outcomes, unpack(ids))
    redis.call("ZREM", keys.expiry, unpack(batches, 1, used))
  end
  return used < #batches and STEP or used
end

local function forget_dead_letters()
  local ids = due(keys.dead, clock.ms - profile.keep_dead)
  if #ids > 0 then
    redis.call("ZREM", keys.dead, unpack(ids))
    redis.call("HDEL", keys.outcomes, unpack(ids))
    redis.call("HDEL", keys.jobs, unpack(ids))
  end
  return #ids
end

local recovered, next_ms = 0, profile.lease
if ARGV[1] == "1" then
  recovered = recover_leases()
  local ends = redis.call("ZRANGE", keys.leases, 0, 0, "WITHSCORES")[2]
  next_ms = math.min(next_ms, ends and math.max(0, ends - clock.ms) or next_ms)
end
local given_up = give_up_unknown()
if math.max(given_up, forget_outcomes(), forget_dead_letters(), receipts.expire(STEP)) == STEP then
  next_ms = 0
end

local startable = redis.call("EXISTS", keys.queue, keys.parked) > 0 and leases.room() > 0
return { profile.lease, next_ms, startable and 1 or 0, recovered, given_up }
