-- Where a job waits after a worker that does not know its task found it at the head of the queue.
-- Each task is one range, so workers take what they know without reading past what they do not.
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")

local parking = {}

local function member(entry)
  local _, task = entries.read(entry)
  return task .. " " .. entry
end

function parking.count()
  return redis.call("ZCARD", keys.parked)
end

function parking.add(list)
  local members, times, tasks = {}, {}, {}
  for i, entry in ipairs(list) do
    local _, task = entries.read(entry)
    members[2 * i - 1], members[2 * i] = "0", member(entry)
    times[2 * i - 1], times[2 * i] = clock.ms, entry
    tasks[i] = task
  end
  redis.call("ZADD", keys.parked, unpack(members))
  redis.call("ZADD", keys.parked_since, unpack(times))
  redis.call("SADD", keys.parked_tasks, unpack(tasks))
end

function parking.remove(list)
  local members, tasks = {}, {}
  for i, entry in ipairs(list) do
    local _, task = entries.read(entry)
    members[i], tasks[task] = member(entry), true
  end
  redis.call("ZREM", keys.parked, unpack(members))
  redis.call("ZREM", keys.parked_since, unpack(list))
  for task in pairs(tasks) do
    if redis.call("ZLEXCOUNT", keys.parked, entries.range(task .. " ")) == 0 then
      redis.call("SREM", keys.parked_tasks, task)
    end
  end
end

-- Up to `limit` parked entries of the given tasks, and how many such jobs there are in all.
function parking.find(tasks, limit)
  local found, total = {}, 0
  if #tasks == 0 or parking.count() == 0 then
    return found, total
  end
  for i, present in ipairs(redis.call("SMISMEMBER", keys.parked_tasks, unpack(tasks))) do
    if present == 1 then
      local low, high = entries.range(tasks[i] .. " ")
      total = total + redis.call("ZLEXCOUNT", keys.parked, low, high)
      if #found < limit then
        local page = redis.call("ZRANGEBYLEX", keys.parked, low, high, "LIMIT", 0, limit - #found)
        for _, text in ipairs(page) do
          found[#found + 1] = string.sub(text, #tasks[i] + 2)
        end
      end
    end
  end
  return found, total
end

function parking.older_than(age_ms, limit)
  return redis.call("ZRANGEBYSCORE", keys.parked_since, "-inf", clock.ms - age_ms, "LIMIT", 0, limit)
end

return parking
