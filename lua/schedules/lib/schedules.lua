-- A schedule's id is the name that it was put under, percent-encoded, or "!<task>" if code declares it. Its state is
--   <version> <revision> <made at> <next tick> <last tick> <last success> <last job> <when>
-- The version orders puts and deletes; see claim_name.lua. The revision changes with anything that a tick's job is made
-- from, so a worker that made the job from older data cannot fire it. Only clients read <when> and the definition.
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local profile = require("core.profile")
local util = require("core.util")

-- A put that was overtaken by a delete is turned away for this long, as a late copy of any request is.
local DELETION_US = 600000000

local schedules = {}

function schedules.read(id)
  local version, revision, made, tick, last_tick, last_success, last_job, when =
    string.match(redis.call("HGET", keys.schedule_states, id) or "", "^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) (.*)")
  return version and {
    id = id, version = version + 0, revision = revision, made = made + 0, tick = tick + 0, last_tick = last_tick + 0,
    last_success = last_success + 0, last_job = last_job, when = when,
  }
end

-- The state of a schedule that has never fired. The caller gives it a tick and a <when>.
function schedules.new(id, made)
  return { id = id, version = 0, revision = "0", made = made, last_tick = 0, last_success = 0, last_job = "-" }
end

function schedules.write(state)
  redis.call("HSET", keys.schedule_states, state.id, string.format("%d %s %d %d %d %d %s %s", state.version,
    state.revision, state.made, state.tick, state.last_tick, state.last_success, state.last_job, state.when))
end

-- Sets when workers should next look at a schedule. They sleep until the first such time, so they must hear of a new
-- first.
function schedules.look_at(id, ms)
  local time, before = string.format("%d", ms), tonumber(redis.call("ZSCORE", keys.schedule_times, id))
  redis.call("ZADD", keys.schedule_times, time, id)
  if (not before or ms < before)
    and redis.call("ZCOUNT", keys.schedule_times, string.format("(%d", clock.ms), time) <= 1 then
    profile.publish("ticks", string.format("%d", math.max(0, ms - clock.ms)))
  end
end

-- The definition comes first, since a schedule exists once it has a state.
function schedules.store(state, definition)
  redis.call("HSET", keys.schedule_definitions, state.id, definition)
  schedules.write(state)
  redis.call("ZADD", keys.schedule_names, 0, state.id)
end

function schedules.remove(id)
  redis.call("HDEL", keys.schedule_states, id)
  redis.call("HDEL", keys.schedule_definitions, id)
  redis.call("ZREM", keys.schedule_times, id)
  redis.call("ZREM", keys.schedule_names, id)
end

-- The state of a schedule. What half a script has left of one is removed.
function schedules.read_whole(id)
  local state = util.has(keys.schedule_definitions, id) and schedules.read(id)
  if not state then
    schedules.remove(id)
  end
  return state
end

-- Forgets up to `limit` old deletions, and returns how many.
function schedules.expire_deletions(limit)
  local old = util.due(keys.schedule_deletions, clock.us - DELETION_US, limit)
  if #old > 0 then
    redis.call("ZREM", keys.schedule_deletions, unpack(old))
  end
  return #old
end

-- The job of a schedule that was deleted says nothing of a later one with the same name.
function schedules.note_success(id, entry)
  local state = schedules.read(id)
  if state and entries.submitted_ms(entry) >= state.made then
    state.last_success = clock.ms
    schedules.write(state)
  end
end

return schedules
