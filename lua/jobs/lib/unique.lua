-- Finds the job that holds a unique value.
local attempts = require("jobs.lib.attempts")
local entries = require("jobs.lib.entries")
local hooks = require("jobs.lib.hooks")
local records = require("jobs.lib.records")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local unique = {}

-- A running job that submits its own unique value is making its successor, and hands the value on.
local function holder(digest, options)
  local id = redis.call("HGET", keys.unique, digest)
  if not id or id == options.submitted_by then
    return nil
  end
  terminate.expire_if_due(id)
  local is_released = options.until_start
    and (util.has(keys.lease_records, id) or attempts.has_run(id) or hooks.is_under_way(id))
  return not is_released and records.is_unfinished(id) and id
end

-- The id of the job that makes a new one with these options needless, if there is one; submit.lua lists the options.
function unique.twin(options)
  for digest in entries.digests(options.unique) do
    local id = holder(digest, options)
    if id then
      return id
    end
  end
end

return unique
