-- An entry is the one line that stands for a job wherever it waits or runs:
--   <domain>/<key>/<priority><stamp> <id> <task> <size in KiB>
-- It never changes, and it sorts into the job's place in the queue. So a job that is put back returns
-- to the front, and no script loads a payload to decide what to do with it.
local entries = {}

-- The default domain, no key.
entries.LANE = "//"
local NORMAL_PRIORITY = "80"

function entries.make(stamp, id, task, bytes)
  return string.format("%s%s%013x %s %s %d",
    entries.LANE, NORMAL_PRIORITY, stamp, id, task, math.floor(bytes / 1024))
end

-- The id, the task and the size in KiB, as strings.
function entries.read(entry)
  return string.match(entry, " (%S+) (%S+) (%d+)")
end

function entries.submitted_ms(entry)
  return math.floor(tonumber(string.match(entry, "/%x%x(%x+) "), 16) / 1000)
end

-- The bounds for ZRANGEBYLEX of all members that start with `prefix`. Entries start in ASCII.
function entries.range(prefix)
  return "[" .. prefix, "(" .. prefix .. "\127"
end

return entries
