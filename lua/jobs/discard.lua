-- Deletes a dead letter.
--
-- Args   sender, number   see dedup.lua
--        id
-- Reply  status           "done", or "missing" if it is no dead letter
--        and those of outbox.finish
-- Cost   O(log dead letters)
local chunks = require("streams.lib.chunks")
local retention = require("outcomes.lib.retention")
local script = require("core.script")

return script.once(function()
  if not redis.call("ZSCORE", keys.dead, args.id) then
    return "missing"
  end
  retention.forget_now({ args.id })
  chunks.delete_listed()
  return "done"
end, function(status)
  reply.status = status
end)
