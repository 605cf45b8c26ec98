-- Ends a job that has not ended yet.
--
-- Args   id
-- Reply  state   that of its outcome, which is "cancelled" if this call or an earlier one ended it; or nil if there
--                is no such job
--        and those of outbox.finish
-- Cost   O(log backlog)
local hooks = require("jobs.lib.hooks")
local messages = require("flows.lib.messages")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")

return script.write(function()
  terminate.expire_if_due(args.id)
  if terminate.cancel(args.id) then
    terminate.commit(1)
  else
    hooks.on_late_cancel(args.id)
  end
  if profile.before_finish then
    messages.finish()
  end
  local outcome = outcomes.readable(args.id)
  reply.state = outcome and outcomes.state(outcome) or false
end)
