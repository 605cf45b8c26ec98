-- How jobs ended. An outcome is "<finished at> <readable until, or 0> <report>", and a report is
--   <state> <task> <attempts> <submitted at> <started at, or 0> <call time in µs> <worker, or ->\n<body>
-- Calls gather, and outcomes.commit() writes them all in a constant number of commands.
local clock = require("lib.clock")
local entries = require("lib.entries")
local history = require("lib.history")
local keys = require("lib.keys")
local profile = require("lib.profile")

local outcomes = {}

local ended, fields, finished, dead, batches = {}, {}, {}, {}, {}

local function record(id, prefix, report)
  ended[#ended + 1] = id
  fields[2 * #ended - 1], fields[2 * #ended] = id, prefix .. report
end

function outcomes.succeed(id, keep_ms, report)
  -- Outcomes that expire together share one member of the expiry index.
  local batch = batches[keep_ms]
  if not batch then
    local ends = clock.ms + keep_ms
    batch = { ends = ends, prefix = string.format("%d %d ", clock.ms, ends), ids = {} }
    batches[keep_ms] = batch
  end
  batch.ids[#batch.ids + 1] = id
  finished[#finished + 1] = id
  record(id, batch.prefix, report)
end

-- A failed job is a dead letter: it keeps its arguments, for the profile's keep_dead.
function outcomes.fail(id, report)
  dead[#dead + 1] = clock.ms
  dead[#dead + 1] = id
  record(id, string.format("%d 0 ", clock.ms), report)
end

-- The report for a job that ends with no worker to write one.
function outcomes.report(entry, state, error_type, message)
  local id, task = entries.read(entry)
  return string.format("%s %s %d %d 0 0 -\n", state, task, history.attempts(id), entries.submitted_ms(entry))
    .. cjson.encode({ type = error_type, message = message, traceback = "" })
end

function outcomes.commit()
  if #ended == 0 then
    return
  end
  redis.call("HSET", keys.outcomes, unpack(fields))
  redis.call("HDEL", keys.history, unpack(ended))
  if #finished > 0 then
    redis.call("HDEL", keys.jobs, unpack(finished))
  end
  for _, batch in pairs(batches) do
    redis.call("ZADD", keys.expiry, batch.ends, table.concat(batch.ids, " "))
  end
  if #dead > 0 then
    redis.call("ZADD", keys.dead, unpack(dead))
  end
  profile.count("succeeded", #finished)
  profile.count("failed", #dead / 2)
  profile.publish("ended", table.concat(ended, " "))
end

return outcomes
