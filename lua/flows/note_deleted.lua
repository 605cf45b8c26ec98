-- Tells a profile that another has been deleted; see return_messages.lua.
--
-- Args   profile   that other one
-- Reply  that of outbox.finish
-- Cost   O(peers)
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local script = require("core.script")

return script.write(function()
  redis.call("HSET", keys.state, "outbox:deleted:" .. args.profile, string.format("%d", profile.stamps(1)))
  outbox.finish()
end)
