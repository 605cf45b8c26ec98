-- Forgets the outcome of one job that has ended.
--
-- Args   sender, number   see dedup.lua. A second copy of the request could forget a later job with the same id.
--        id
-- Reply  status           "done", "unfinished", "needed" by its flow, or "missing" if there is no such job
-- Cost   O(log outcomes), and the size of the job's batch in `expiry`
local chunks = require("streams.lib.chunks")
local hooks = require("jobs.lib.hooks")
local records = require("jobs.lib.records")
local retention = require("outcomes.lib.retention")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")

return script.once(function()
  terminate.expire_if_due(args.id)
  if records.is_unfinished(args.id) then
    return "unfinished"
  elseif hooks.needs_outcome(args.id) then
    return "needed"
  end
  local count = retention.forget_now({ args.id })
  chunks.delete_listed()
  return count == 1 and "done" or "missing"
end, function(status)
  reply.status = status
end)
