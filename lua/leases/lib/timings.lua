-- How long jobs waited and ran, to which whoever settles jobs adds. The fields of the hash are
--   q<bucket>, c<bucket>   the histograms of waits and of calls; see fleet/model/histogram.py
--   n:<task>, us:<task>    how many calls the task has had, and their time
--   tasks                  how many tasks have such fields
--   call_us                the time of the calls that release 0.1 reported
-- The state hash has the stamps of the last additions, as `timed:waits` and `timed:calls`.
local profile = require("core.profile")

-- The first so many tasks keep their own fields for good, and later ones share those of the task "*".
local MOST_TASKS = 250

local timings = {}

local function add_calls(task, calls, us)
  if redis.call("HINCRBY", keys.timings, "n:" .. task, calls) == calls + 0 then
    if tonumber(redis.call("HGET", keys.timings, "tasks") or 0) < MOST_TASKS then
      redis.call("HINCRBY", keys.timings, "tasks", 1)
    else
      redis.call("HDEL", keys.timings, "n:" .. task)
      task = "*"
      redis.call("HINCRBY", keys.timings, "n:*", calls)
    end
  end
  redis.call("HINCRBY", keys.timings, "us:" .. task, us)
end

-- Takes words joined by spaces: "<task> <calls>,<µs>" for each task, and "<bucket's field> <count>" for each bucket.
function timings.add(text)
  for name, count, us in string.gmatch(text, "(%S+) (%d+),?(%d*)") do
    if us ~= "" then
      add_calls(name, count, us)
      profile.timed_calls = true
    else
      redis.call("HINCRBY", keys.timings, name, count)
      profile.timed_waits = profile.timed_waits or string.sub(name, 1, 1) == "q"
    end
  end
end

return timings
