-- Carries out batches from another profile's outbox, in order, and passes over those that it has had. It knows them by
-- the last stamp from that profile, so a copy does no harm however late it comes.
--
-- Args   source           that profile
--        repeat_before    see take_messages.lua
-- Lists  batches
-- Reply  those of outbox.finish, and
--        delivered        the stamps of the batches that it got to, with spaces between them
--        maintain_first   set if nothing was done
-- Cost   what effort.lua allows
local effort = require("flows.lib.effort")
local messages = require("flows.lib.messages")
local outbox = require("flows.lib.outbox")
local peers = require("flows.lib.peers")
local profile = require("core.profile")
local script = require("core.script")

return script.write(function()
  if profile.repair then
    reply.maintain_first = true
    return
  end
  local field = "inbox:" .. args.source
  local last = redis.call("HGET", keys.state, field)
  if not last then
    peers.add(args.source)
  end
  profile.caller_relays = true
  for _, batch in ipairs(lists.batches) do
    reply.delivered = (reply.delivered or "") .. outbox.stamp_of(batch) .. " "
    local stamp = tonumber(outbox.stamp_of(batch), 16)
    local is_new = stamp > (last or 0) + 0
    if is_new or stamp < tonumber(args.repeat_before, 16) then
      messages.carry_out(batch)
    end
    if is_new then
      last = string.format("%d", stamp)
      redis.call("HSET", keys.state, field, last)
    end
    if effort.left() == 0 then
      break
    end
  end
  messages.finish()
end)
