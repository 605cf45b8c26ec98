-- The profile's settings in force, its counters and its channels, and the start and end of a script's writes.
local clock = require("core.clock")
local grace = require("leases.lib.grace")

-- Every script pays for each of these, so a setting that only one module needs is read there.
local format, upgrade, stamp, budget, usage, max_queue, lease, paused, throttled_until, rate, quotas, adaptive, breaker,
  last_finished, repair, result_growth, maintenance_due = unpack(redis.call("HMGET", keys.state,
  "format", "upgrade", "stamp", "budget", "usage", "max_queue", "lease", "paused", "throttled_until", "rate",
  "quotas", "adaptive", "breaker", "writes:finished", "repair", "results:growth", "maintenance_due"))

local profile = {
  format = format and format + 0 or nil,
  -- Set while an upgrade is under way. That has raised the format already, so that older releases keep out.
  upgrade = upgrade,
  budget = budget and budget + 0 or nil,
  -- The sum of the weights of the slots in use. leases.lua changes it.
  usage = (usage or 0) + 0,
  max_queue = max_queue and max_queue + 0 or nil,
  lease = lease and lease + 0 or nil,
  paused = paused == "1",
  -- In ms. It may have passed.
  throttled_until = throttled_until and throttled_until + 0 or nil,
  rate = rate and rate + 0 or nil,
  quotas = quotas,
  -- Set while an adaptive budget is in force.
  adaptive = adaptive,
  breaker = breaker,
  -- What repair.lua has yet to check: "jobs", "outcomes", or false.
  repair = repair,
  -- Set only near the memory limit; see memory.lua.
  result_growth = result_growth and result_growth + 0 or nil,
  -- How many scripts have written to the profile, once this one has begun to.
  write_number = false,
  -- Set once this script has made work startable that idle workers do not know of.
  wake_needed = false,
  -- Set while the script will go on to claim jobs for a worker.
  will_claim = false,
  -- The ms until the first key that this script has held back for a time may go on.
  key_wait_ms = false,
  -- A function that has to be called after the script's own work, and whether the script's caller relays the outbox.
  before_finish = false,
  caller_relays = false,
  -- Set once the script has added to the timings of waits, and of calls.
  timed_waits = false,
  timed_calls = false,
}

local last_stamp, stored_usage, additions = (stamp or 0) + 0, profile.usage, {}
local own_name

function profile.name()
  own_name = own_name or string.match(keys.state, "{(.*)}")
  return own_name
end

-- It can be overdue only where there is no worker to do it.
function profile.is_maintenance_overdue()
  return (maintenance_due or 0) + 0 <= clock.ms
end

-- Producers do the maintenance if nobody has for a minute, or much sooner if it `is_behind`.
function profile.expect_maintenance(is_behind, at_least_ms)
  local due = clock.ms + math.max(at_least_ms or 0, is_behind and 2000 or 60000)
  redis.call("HSET", keys.state, "maintenance_due", string.format("%d", due))
end

function profile.start_repair()
  profile.repair = "jobs"
  redis.call("HSET", keys.state, "repair", "jobs", "repair:progress", "{}",
    "repair:began", string.format("%d", math.max(last_stamp, clock.us)))
end

-- Comes before a script's first write, as profile.finish comes after its last. The first adds to a counter,
-- and the second stores the number that this gave. So the two fields differ once a script has stopped halfway.
-- They also differ once a torn append-only file has brought back writes that later scripts never saw.
--
-- A full Redis refuses a script only if its first write could grow memory, as this one could. Unless the script
-- `needs_memory`, it then starts again with a write that cannot, so that a full queue can still be drained.
function profile.begin(needs_memory)
  if profile.write_number then
    return
  end
  local number = not needs_memory and tonumber(redis.pcall("HINCRBY", keys.state, "writes:begun", "1"))
  if not needs_memory and not number then
    redis.call("HDEL", keys.state, "")
  end
  profile.write_number = number or redis.call("HINCRBY", keys.state, "writes:begun", "1")
  if profile.write_number ~= (last_finished or 0) + 1 then
    profile.start_repair()
  end
  if profile.lease and clock.us - last_stamp > profile.lease * 500 then
    grace.note_silence(math.floor(last_stamp / 1000), profile.lease)
  end
end

-- Counters are stored whole and last, so that half a script counts nothing twice.
function profile.finish()
  -- Each addition to the timings gets a stamp of its own, so that a reader can tell whether they have changed.
  local is_timed = profile.timed_waits or profile.timed_calls
  local last = string.format("%d", is_timed and profile.stamps(1) or math.max(last_stamp, clock.us))
  -- The zeros size the table for the one counter that most scripts have, so that it need not grow.
  local count, fields = 4, { "writes:finished", string.format("%d", profile.write_number), "stamp", last, 0, 0 }
  if profile.usage ~= stored_usage then
    count, fields[5], fields[6] = 6, "usage", string.format("%d", profile.usage)
  end
  if profile.timed_waits then
    count, fields[count + 1], fields[count + 2] = count + 2, "timed:waits", last
  end
  if profile.timed_calls then
    count, fields[count + 1], fields[count + 2] = count + 2, "timed:calls", last
  end
  for name in pairs(additions) do
    count, fields[count + 1], fields[count + 2] = count + 2, name, string.format("%d", profile.counter(name))
  end
  redis.call("HSET", keys.state, unpack(fields, 1, count))
end

-- The first of `count` consecutive numbers, each above all that the profile gave out before. They
-- follow the clock so that they still rise after Redis has lost its data.
function profile.stamps(count)
  local first = math.max(last_stamp + 1, clock.us)
  last_stamp = first + count - 1
  return first
end

-- A counter in the state hash, with what this script has added to it.
function profile.counter(name)
  return math.max(0, (redis.call("HGET", keys.state, name) or 0) + (additions[name] or 0))
end

function profile.add_to(name, amount)
  if amount ~= 0 then
    additions[name] = (additions[name] or 0) + amount
  end
end

function profile.reset(name)
  additions[name] = nil
  redis.call("HDEL", keys.state, name)
end

function profile.count(total, amount)
  profile.add_to("total:" .. total, amount)
end

-- Channels are named like keys, so they share the profile's hash slot and ACL pattern. Returns how
-- many listen. A message is only a hint, so a server that refuses it must not stop the script.
function profile.publish(channel, message)
  return tonumber(redis.pcall("SPUBLISH", string.sub(keys.state, 1, -#"state" - 1) .. channel, message)) or 0
end

return profile
