-- When the exchange may skip work. Each shortcut gives the same result as the general path, which the tests check by
-- putting a module that always says no in the place of this one.
local entries = require("jobs.lib.entries")

local fast_paths = {}

-- Whether this is the lease of a plain job that runs in a slot of its own. Its success then changes no other key.
function fast_paths.is_plain_lease(record, token)
  local start = string.find(record, " //", 1, true)
  return start and string.find(record, " running - ", 1, true) == #token + 1 and entries.is_plain(record, start + 1)
end

-- Whether no job is delayed, keyed or set aside, and no claimant has been turned away.
function fast_paths.has_only_queue()
  return redis.call("EXISTS",
    keys.delayed, keys.buffer_times, keys.demand, keys.unknown, keys.turns, keys.key_jobs) == 0
end

return fast_paths
