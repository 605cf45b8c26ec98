-- What repair.lua checks of schedules: each has a state and a definition, is listed, and is looked at by its next tick.
local schedules = require("schedules.lib.schedules")

local schedule_checks = {}

local function check(id)
  local state = schedules.read_whole(id)
  if state then
    redis.call("ZADD", keys.schedule_names, 0, id)
    if (tonumber(redis.call("ZSCORE", keys.schedule_times, id)) or math.huge) > state.tick then
      schedules.look_at(id, state.tick)
    end
  end
end

-- The checks, in order; repair.lua gives their form.
function schedule_checks.all()
  return {
    { hash = keys.schedule_states, visit = check },
    { hash = keys.schedule_definitions, keep = schedules.read },
    { zset = keys.schedule_times, keep = schedules.read },
    { zset = keys.schedule_names, keep = schedules.read },
  }
end

return schedule_checks
