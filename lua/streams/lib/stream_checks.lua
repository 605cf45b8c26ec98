-- What repair.lua checks of streams: that each belongs to a job, and that each chunk belongs to a stream. A reader that
-- meets a gap gets an error, so nothing has to be put back.
local streams = require("streams.lib.streams")
local util = require("core.util")

local stream_checks = {}

function stream_checks.has_job(id)
  return util.has(keys.jobs, id) or util.has(keys.outcomes, id)
end

function stream_checks.has_stream(chunk)
  local id, run = string.match(chunk, "^(%S+) (%d+) ")
  local stream = streams.find(id)
  return stream and stream.run == run and util.has(keys.stream_data, chunk)
end

function stream_checks.has_chunk(field)
  return redis.call("ZSCORE", keys.stream_chunks, field)
end

return stream_checks
