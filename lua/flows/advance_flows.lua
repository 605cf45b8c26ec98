-- Carries out some of the messages that a profile has for itself. It also ends jobs that are past their deadline, since
-- the profile may have no worker. If there is nothing to do, it writes nothing.
--
-- Reply  those of outbox.finish, and
--        maintain_first   set if nothing was done
-- Cost   what effort.lua allows
local clock = require("core.clock")
local messages = require("flows.lib.messages")
local profile = require("core.profile")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local MOST_EXPIRED = 100

return script.run(function()
  profile.caller_relays = true
  if #util.due(keys.deadlines, clock.ms, 1) > 0 then
    profile.begin()
    terminate.expire_due(MOST_EXPIRED)
  end
  messages.finish()
  reply.maintain_first = profile.repair and true
end)
