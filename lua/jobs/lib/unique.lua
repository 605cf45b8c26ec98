-- Finds the job that holds a unique value.
local attempts = require("jobs.lib.attempts")
local records = require("jobs.lib.records")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local unique = {}

-- A job that was put back with nothing to show for it will start from the beginning, like one that never ran.
local function has_started(id)
  return util.has(keys.lease_records, id) or util.has(keys.checkpoints, id) or attempts.any_used(id)
end

-- The id of the job that makes a new one with these options needless, if there is one; submit.lua lists the options.
-- A running job that submits its own unique value is making its successor, and hands the value on.
function unique.twin(options)
  local id = redis.call("HGET", keys.unique, options.unique)
  if not id or id == options.submitted_by then
    return nil
  end
  terminate.expire_if_due(id)
  return records.is_unfinished(id) and not (options.until_start and has_started(id)) and id
end

return unique
