-- Where a job waits after a worker that does not know its task found it at the head of the queue.
-- Each task is one range, so workers find what they know without reading past what they do not.
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")

local parking = {}

function parking.add(entry)
  local _, task = entries.read(entry)
  redis.call("ZADD", keys.parked, 0, task .. " " .. entry)
  redis.call("ZADD", keys.parked_since, clock.ms, entry)
  redis.call("ZADD", keys.parked_tasks, "NX", 0, task)
  require("lib.tenants").hold_order(entry)
end

function parking.remove(entry)
  local _, task = entries.read(entry)
  local range = task .. " " .. entries.place(entry) .. "/"
  redis.call("ZREM", keys.parked, task .. " " .. entry)
  redis.call("ZREM", keys.parked_since, entry)
  if #entries.first(keys.parked, range, 1) == 0 then
    redis.call("HDEL", keys.state, "parked:" .. range)
    if #entries.first(keys.parked, task .. " ", 1) == 0 then
      redis.call("ZREM", keys.parked_tasks, task)
    end
  end
end

-- The ranges that may hold parked jobs of these tasks in this domain. It notes that they are known.
local function ranges(tasks, domain)
  local found = {}
  for i, seen in ipairs(#tasks > 0 and redis.call("ZMSCORE", keys.parked_tasks, unpack(tasks)) or {}) do
    if seen then
      redis.call("ZADD", keys.parked_tasks, clock.ms, tasks[i])
      found[#found + 1] = tasks[i] .. " " .. domain .. "/"
    end
  end
  return found
end

function parking.count(tasks, domain)
  local total = 0
  for _, range in ipairs(ranges(tasks, domain)) do
    total = total + entries.count(keys.parked, range)
  end
  return total
end

-- Returns about `limit` jobs of these tasks to the queue. Keys take turns here too: one job a lane, from
-- where the last call stopped.
function parking.unpark(tasks, domain, limit)
  local found = ranges(tasks, domain)
  for _, range in ipairs(found) do
    local low, high = entries.range(range)
    for _ = 1, math.ceil(limit / #found) do
      local from = redis.call("HGET", keys.state, "parked:" .. range) or low
      local text = redis.call("ZRANGEBYLEX", keys.parked, from, high, "LIMIT", 0, 1)[1]
        or entries.first(keys.parked, range, 1)[1]
      if not text then
        break
      end
      local entry = string.match(text, " (.*)")
      local _, key = entries.place(entry)
      redis.call("HSET", keys.state, "parked:" .. range, select(2, entries.range(range .. key .. "/")))
      parking.remove(entry)
      require("lib.queue").add(entry)
    end
  end
end

-- Up to `limit` entries whose task no worker has known for `age_ms`, and how many were looked at.
function parking.abandoned(age_ms, limit)
  local old, abandoned = require("lib.due")(keys.parked_since, clock.ms - age_ms, limit), {}
  for _, entry in ipairs(old) do
    local known_at = tonumber(redis.call("ZSCORE", keys.parked_tasks, (select(2, entries.read(entry)))))
    if known_at > clock.ms - age_ms then
      redis.call("ZADD", keys.parked_since, known_at, entry)
    else
      abandoned[#abandoned + 1] = entry
    end
  end
  return abandoned, #old
end

return parking
