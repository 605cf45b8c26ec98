-- Ids that the sender chose, and that a job may have already.
local retention = require("outcomes.lib.retention")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local chosen_ids = {}

-- An id stays taken for as long as its job, its outcome or its lease is kept. This may end a job that is past its
-- deadline, so it must not be asked about one that the script has stored and not yet given a place.
function chosen_ids.is_taken(id)
  terminate.expire_if_due(id)
  retention.forget_if_due(id)
  return util.has(keys.jobs, id) or util.has(keys.outcomes, id) or util.has(keys.lease_records, id)
end

return chosen_ids
