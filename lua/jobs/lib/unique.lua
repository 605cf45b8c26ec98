-- Finds the job that holds a unique value.
local attempts = require("jobs.lib.attempts")
local hooks = require("jobs.lib.hooks")
local records = require("jobs.lib.records")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local unique = {}

-- The id of the job that makes a new one with these options needless, if there is one; submit.lua lists the options.
-- A running job that submits its own unique value is making its successor, and hands the value on.
function unique.twin(options)
  local id = redis.call("HGET", keys.unique, options.unique)
  if not id or id == options.submitted_by then
    return nil
  end
  terminate.expire_if_due(id)
  local is_released = options.until_start
    and (util.has(keys.lease_records, id) or attempts.has_run(id) or hooks.is_under_way(id))
  return not is_released and records.is_unfinished(id) and id
end

return unique
