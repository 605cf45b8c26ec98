-- Tells a profile that a flow of another is about to have steps in it.
--
-- Args   home      that other profile
-- Reply  pending   how many steps wait here for room in the queue
-- Cost   O(peers)
local peers = require("flows.lib.peers")
local script = require("core.script")

return script.run(function()
  peers.add(args.home)
  reply.pending = redis.call("ZCARD", keys.pending)
end)
