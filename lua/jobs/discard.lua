-- Deletes a dead letter.
--
-- Args   sender, number   see dedup.lua
--        id
-- Reply  status           "done", or "missing" if it is no dead letter
-- Cost   O(log dead letters)
local outcomes = require("outcomes.lib.outcomes")
local records = require("jobs.lib.records")
local script = require("core.script")

return script.once(function()
  if not redis.call("ZSCORE", keys.dead, args.id) then
    return "missing"
  end
  records.delete({ args.id })
  outcomes.forget_dead({ args.id })
  return "done"
end, function(status)
  reply.status = status
end)
