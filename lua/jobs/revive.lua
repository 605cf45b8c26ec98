-- Queues a dead letter again; see revival.lua. A flow goes on from where it failed.
--
-- Args   sender, number   see dedup.lua
--        id
-- Reply  status           "done", "missing" if it is no dead letter, or "running" if its work has not stopped yet
--        and those of outbox.finish
-- Cost   O(log backlog)
local messages = require("flows.lib.messages")
local profile = require("core.profile")
local revival = require("jobs.lib.revival")
local script = require("core.script")

return script.once(function()
  local entry, why_not = revival.revive(args.id)
  if profile.before_finish then
    messages.finish()
  end
  return entry and "done" or why_not
end, function(status)
  reply.status = status
end)
