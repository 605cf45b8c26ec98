-- How long jobs waited and ran, to which whoever settles jobs adds. The fields of the hash are
--   count                   how many durations there are in all
--   q<bucket>, c<bucket>    the histograms of waits and of calls; see fleet/model/histogram.py
--   call_us                 the time of all calls
--   at:q, at:c              when each histogram was last added to, in ms
--   n:<task>, us:<task>     how many calls the task has had, and their time
--   tasks                   how many tasks have such fields
local clock = require("core.clock")

-- The first so many tasks keep their own fields for good, and later ones share those of the task "*".
local MOST_TASKS = 250

local format = string.format

local timings = {}

local function add_new_task(task, calls, us)
  if tonumber(redis.call("HGET", keys.timings, "tasks") or 0) < MOST_TASKS then
    redis.call("HINCRBY", keys.timings, "tasks", 1)
  else
    task = "*"
  end
  redis.call("HINCRBY", keys.timings, "n:" .. task, calls)
  redis.call("HINCRBY", keys.timings, "us:" .. task, us)
end

-- Takes fields of the hash and what to add to each, joined by spaces. The amount "now" sets a field to the time, and
-- a task's `us:` follows its `n:`. It takes two commands for any number of fields, unless a task has none yet.
function timings.add(text)
  local fields, amounts, count = {}, {}, 0
  for field, amount in string.gmatch(text, "(%S+) (%S+)") do
    count = count + 1
    fields[count], amounts[count] = field, amount
  end
  if count == 0 then
    return
  end
  local stored, sums, size, i = redis.call("HMGET", keys.timings, unpack(fields)), {}, 0, 1
  while i <= count do
    local task = not stored[i] and string.match(fields[i], "^n:(.*)")
    if task then
      add_new_task(task, amounts[i], amounts[i + 1])
      i = i + 2
    else
      local sum = amounts[i] == "now" and clock.ms or (stored[i] or 0) + amounts[i]
      sums[size + 1], sums[size + 2], size, i = fields[i], format("%d", sum), size + 2, i + 1
    end
  end
  redis.call("HSET", keys.timings, unpack(sums))
end

return timings
