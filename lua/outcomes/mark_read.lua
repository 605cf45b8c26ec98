-- Notes that callers have got these jobs' values, which may now be dropped if memory is short. It is apart from
-- collect.lua, whose reply may be lost.
--
-- Lists  ids   500 at most
-- Cost   O(ids * log outcomes)
local clock = require("core.clock")
local memory = require("outcomes.lib.memory")
local outcomes = require("outcomes.lib.outcomes")
local script = require("core.script")

return script.write(function()
  for _, id in ipairs(lists.ids) do
    if outcomes.size_if_large(id) > 0 then
      redis.call("ZADD", keys.read, clock.ms, id)
    end
  end
  memory.review()
end)
