-- Reads schedules in the order of their ids.
--
-- Args   from                       the lower bound, as ZRANGEBYLEX takes it
--        limit                      it may give fewer
-- Reply  ids, states, definitions   see schedules.lua. Half a script can leave an id without the others.
-- Cost   O(limit + log schedules)
local script = require("core.script")

local MOST = 250
local MOST_BYTES = 262144

return script.read(function()
  local bytes, limit = 0, math.min(args.limit + 0, MOST)
  reply.ids, reply.states, reply.definitions = {}, {}, {}
  for i, id in ipairs(redis.call("ZRANGEBYLEX", keys.schedule_names, args.from, "+", "LIMIT", 0, limit)) do
    reply.ids[i], reply.states[i] = id, redis.call("HGET", keys.schedule_states, id)
    reply.definitions[i] = redis.call("HGET", keys.schedule_definitions, id)
    bytes = bytes + #(reply.definitions[i] or "")
    if bytes > MOST_BYTES then
      break
    end
  end
end)
