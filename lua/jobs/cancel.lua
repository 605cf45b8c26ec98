-- Ends a job that has not ended yet.
--
-- Args   sender, number   see dedup.lua. A second copy of the request could cancel a later job with the same id.
--        id
-- Reply  state            that of its outcome, which is "cancelled" if this request or an earlier one ended it; or nil
--                         if there is no such job
--        and those of outbox.finish
-- Cost   O(log backlog)
local hooks = require("jobs.lib.hooks")
local messages = require("flows.lib.messages")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")

return script.once(function()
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
  return outcome and outcomes.state(outcome) or ""
end, function(state)
  reply.state = state ~= "" and state
end)
