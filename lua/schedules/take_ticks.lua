-- Gives a worker the ticks that are due, as far as the queue has room for their jobs, and keeps other workers off them
-- for a while. That only spares them the work: fire_ticks.lua is what lets each tick fire once.
--
-- Args   sender, number             see dedup.lua
-- Lists  ids                        100 at most
-- Reply  now_ms
--        ids, states, definitions   of those that it took; see schedules.lua
--        is_full                    set if the queue or Redis has no room
-- Cost   O(ids * log schedules)
local clock = require("core.clock")
local enqueue = require("jobs.lib.enqueue")
local profile = require("core.profile")
local schedules = require("schedules.lib.schedules")
local script = require("core.script")
local server = require("core.server")
local util = require("core.util")

local HOLD_MS = 5000
local MOST_BYTES = 262144

local ids = lists.ids

local function has_memory()
  reply.is_full = server.is_full() or profile.result_growth and util.has(keys.state, "results:full") or false
  return not reply.is_full
end

local function take_one(id)
  local is_due = (tonumber(redis.call("ZSCORE", keys.schedule_times, id)) or math.huge) <= clock.ms
  local state = is_due and schedules.read_whole(id)
  if not state then
    return false
  end
  -- Half a script can have moved the tick on, and not the time at which to look at it.
  is_due = state.tick <= clock.ms
  redis.call("ZADD", keys.schedule_times, string.format("%d", is_due and clock.ms + HOLD_MS or state.tick), id)
  return is_due
end

-- Returns the places in the list of those that it took.
local function take()
  local room, taken, bytes = enqueue.room(#ids), {}, 0
  for i = 1, #ids do
    if #taken < room and bytes < MOST_BYTES and take_one(ids[i]) then
      taken[#taken + 1], bytes = i, bytes + redis.call("HSTRLEN", keys.schedule_definitions, ids[i])
    end
  end
  reply.is_full = room == 0
  return room > 0 and table.concat(taken, " ") or nil
end

reply.now_ms, reply.ids, reply.states, reply.definitions = clock.ms, {}, {}, {}
return script.once(take, function(summary)
  for i, place in ipairs(util.words(summary)) do
    local id = ids[place + 0]
    reply.ids[i], reply.states[i] = id, redis.call("HGET", keys.schedule_states, id)
    reply.definitions[i] = redis.call("HGET", keys.schedule_definitions, id)
  end
end, has_memory)
