-- Reads the times of the first schedules, in the order of their ids, without their definitions.
--
-- Args   limit       1,000 at most
-- Reply  count       of all the schedules
--        schedules   a line for each: "<id> <next tick> <last success>"
-- Cost   O(limit + log schedules)
local schedules = require("schedules.lib.schedules")
local script = require("core.script")

return script.read(function()
  local lines = {}
  for _, id in ipairs(redis.call("ZRANGE", keys.schedule_names, 0, math.min(args.limit + 0, 1000) - 1)) do
    local state = schedules.read(id)
    lines[#lines + 1] = state and string.format("%s %d %d", id, state.tick, state.last_success) or nil
  end
  reply.count, reply.schedules = redis.call("ZCARD", keys.schedule_names), table.concat(lines, "\n")
end)
