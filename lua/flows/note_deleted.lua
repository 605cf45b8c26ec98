-- Tells a profile that another has been deleted; see return_messages.lua.
--
-- Args   profile   that other one
-- Reply  that of outbox.finish
-- Cost   O(peers)
local outbox = require("flows.lib.outbox")
local peers = require("flows.lib.peers")
local script = require("core.script")

return script.write(function()
  if redis.call("EXISTS", keys.flow_nodes, keys.outbox) > 0 or peers.has(args.profile) then
    redis.call("HSET", keys.state, "outbox:deleted:" .. args.profile, 1)
  end
  outbox.finish()
end)
