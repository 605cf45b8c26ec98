-- Gives a relay the first batches of the outbox for one receiver, once it has deleted those that were delivered. Other
-- relays are kept off them for a moment, which only saves work: delivering a batch twice does no harm.
--
-- Args   receiver
--        delivered        as deliver_messages.lua gave it, or ""
--        wants_more       1 to take batches
-- Reply  batches
--        repeat_before    batches with an earlier stamp may have come back with half a script, and never have been sent
--        ask_again_ms     set if another relay has them
--        maintain_first   set if nothing was done
-- Cost   O(log outbox), and the size of the batches
local clock = require("core.clock")
local outbox = require("flows.lib.outbox")
local peers = require("flows.lib.peers")
local profile = require("core.profile")
local script = require("core.script")

local MOST_BATCHES = 4
local TAKEN_MS = 1000

return script.run(function()
  profile.begin()
  if profile.repair then
    reply.maintain_first = true
    return
  end
  local taken = "outbox:taken:" .. args.receiver
  if args.delivered ~= "" then
    for stamp in string.gmatch(args.delivered, "%x+") do
      outbox.delete(args.receiver, stamp)
    end
    redis.call("HDEL", keys.state, taken)
    peers.add(args.receiver)
  end
  local deleted = "outbox:deleted:" .. args.receiver
  local taken_until, repair_began, deleted_at = unpack(redis.call("HMGET", keys.state, taken, "repair:began", deleted))
  -- A receiver that has taken a later batch has been declared again.
  if deleted_at and tonumber(string.match(args.delivered, "%x+") or "0", 16) > deleted_at + 0 then
    redis.call("HDEL", keys.state, deleted)
  end
  local batches = args.wants_more == "1" and outbox.first(args.receiver, MOST_BATCHES) or {}
  local wait = (taken_until or 0) - clock.ms
  if batches[1] and wait > 0 then
    batches, reply.ask_again_ms = {}, math.min(wait, TAKEN_MS)
  elseif batches[1] then
    redis.call("HSET", keys.state, taken, string.format("%d", clock.ms + TAKEN_MS))
  end
  reply.batches, reply.repeat_before = batches, string.format("%013x", repair_began or 0)
end)
