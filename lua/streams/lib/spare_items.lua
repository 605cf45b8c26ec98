-- Drops the items of jobs that are not running and that nobody is likely to read, when memory is short.
local clock = require("core.clock")
local leases = require("leases.lib.leases")
local memory = require("outcomes.lib.memory")
local outcomes = require("outcomes.lib.outcomes")
local streams = require("streams.lib.streams")

local SAMPLE = 50
-- A reader that has not come for the last items of a job that failed is taken to be gone after this long.
local READER_MS = 300000

local spare_items = {}

local function is_spare(id, stream)
  local lease = leases.find(id)
  if lease and lease.has_job then
    return false
  end
  local outcome = redis.call("HGET", keys.outcomes, id)
  -- With no outcome the job waits to run again, and nobody can read the items of its earlier run.
  if not outcome or stream.taken >= stream.count then
    return true
  elseif outcomes.state(outcome) == "succeeded" then
    return stream.in_result or not stream.closed
  end
  return not stream.has_reader or string.match(outcome, "^%d+") + READER_MS < clock.ms
end

-- It looks at random chunks, so it finds the streams that have the most. chunks.delete_listed frees the memory.
function spare_items.drop_if_short()
  local seen = {}
  for _, name in ipairs(memory.is_short() and redis.call("HRANDFIELD", keys.stream_data, SAMPLE) or {}) do
    local id = string.match(name, "^%S+")
    local stream = not seen[id] and streams.find(id)
    seen[id] = true
    if stream and is_spare(id, stream) then
      streams.drop_items(id, stream)
    end
  end
end

return spare_items
