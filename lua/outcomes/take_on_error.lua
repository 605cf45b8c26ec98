-- Lets a caller that has seen a job expire or a flow fail run its on_error, in place of a worker; see unreported.lua.
--
-- Args   sender, number   see dedup.lua
--        id
-- Reply  taken            set if the caller is to run it; else somebody else has or will
-- Cost   O(log backlog)
local script = require("core.script")
local terminate = require("jobs.lib.terminate")

return script.once(function()
  terminate.expire_if_due(args.id)
  local is_taken = redis.call("ZSCORE", keys.unreported, args.id)
    and redis.call("ZADD", keys.on_error_taken, 0, args.id) == 1
  return is_taken and "taken" or ""
end, function(summary)
  reply.taken = summary == "taken"
end)
