-- For the jobs of a map whose caller has left. It cancels and forgets those that are not running, and forgets the
-- successes. Running jobs go on, and failures stay for operators to see.
--
-- Args   sender, number   see dedup.lua. They are those of the map's submits, so that no late copy of one can follow.
-- Lists  ids              250 at most
-- Reply  that of messages.finish
-- Cost   O(ids * log backlog)
local chunks = require("streams.lib.chunks")
local outcomes = require("outcomes.lib.outcomes")
local retention = require("outcomes.lib.retention")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")

return script.once(function()
  local unwanted, cancelled = {}, 0
  for _, id in ipairs(lists.ids) do
    local entry, lease = terminate.find(id)
    if entry and (not lease or lease.is_reserved) then
      terminate.stop(entry, lease, "cancelled", "JobCancelled", "the caller left the job's map")
      unwanted[#unwanted + 1], cancelled = id, cancelled + 1
    elseif not entry and outcomes.state(redis.call("HGET", keys.outcomes, id) or "") == "succeeded" then
      unwanted[#unwanted + 1] = id
    end
  end
  terminate.commit(cancelled)
  retention.forget_now(unwanted)
  chunks.delete_listed()
  return "done"
end, function() end)
