-- Deletes a flow that was stored in part, and is not going to be submitted. One that has been accepted stays.
--
-- Args   ref
-- Reply  those of outbox.finish
-- Cost   what effort.lua allows
local messages = require("flows.lib.messages")
local script = require("core.script")
local staging = require("flows.lib.staging")

return script.write(function()
  staging.delete(args.ref)
  messages.finish()
end)
