-- Reads the outcomes that callers wait for. It is the fast path of collect_and_end.lua: it changes nothing, so it needs
-- few keys and modules.
--
-- Args, Lists and Reply as in collecting.lua. There are no answers if collect_and_end.lua has work to do.
-- Cost   O(ids)
local clock = require("core.clock")
local collecting = require("outcomes.lib.collecting")
local profile = require("core.profile")
local script = require("core.script")
local util = require("core.util")

return script.read(function()
  local is_stopped = profile.result_growth or profile.breaker and util.has(keys.state, "breaker:until")
  collecting.answer(function(id)
    local deadline = redis.call("ZSCORE", keys.deadlines, id)
    return not (is_stopped or deadline and tonumber(deadline) <= clock.ms) and 0
  end)
end)
