-- Where a job waits after a worker that does not know its task found it at the head of the queue.
-- Each task is one range, so workers find what they know without reading past what they do not.
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local outcomes = require("outcomes.lib.outcomes")
local queue = require("queue.lib.queue")
local terminate = require("jobs.lib.terminate")
local turns = require("queue.lib.turns")
local util = require("core.util")

local unknown = {}

function unknown.add(entry)
  local _, task = entries.read(entry)
  redis.call("ZADD", keys.unknown, 0, task .. " " .. entry)
  redis.call("ZADD", keys.unknown_since, clock.ms, entry)
  redis.call("ZADD", keys.unknown_tasks, "NX", 0, task)
  turns.hold_order(entry)
end

function unknown.remove(entry)
  local _, task = entries.read(entry)
  local range = task .. " " .. entries.place(entry) .. "/"
  redis.call("ZREM", keys.unknown, task .. " " .. entry)
  redis.call("ZREM", keys.unknown_since, entry)
  if #util.first(keys.unknown, range, 1) == 0 then
    redis.call("HDEL", keys.state, "unknown:" .. range)
    if #util.first(keys.unknown, task .. " ", 1) == 0 then
      redis.call("ZREM", keys.unknown_tasks, task)
    end
  end
end

-- The ranges that may hold jobs of these tasks in this domain. It notes that a worker knows them.
local function ranges(tasks, domain)
  local found = {}
  for i, seen in ipairs(#tasks > 0 and redis.call("ZMSCORE", keys.unknown_tasks, unpack(tasks)) or {}) do
    if seen then
      redis.call("ZADD", keys.unknown_tasks, clock.ms, tasks[i])
      found[#found + 1] = tasks[i] .. " " .. domain .. "/"
    end
  end
  return found
end

function unknown.count(tasks, domain)
  local total = 0
  for _, range in ipairs(ranges(tasks, domain)) do
    total = total + util.count(keys.unknown, range)
  end
  return total
end

-- Returns about `limit` jobs of these tasks to the queue. Keys take turns here too: one job a subqueue, from
-- where the last call stopped.
function unknown.requeue(tasks, domain, limit)
  local found = ranges(tasks, domain)
  for _, range in ipairs(found) do
    local low, high = util.range(range)
    for _ = 1, math.ceil(limit / #found) do
      local from = redis.call("HGET", keys.state, "unknown:" .. range) or low
      local text = redis.call("ZRANGEBYLEX", keys.unknown, from, high, "LIMIT", 0, 1)[1]
        or util.first(keys.unknown, range, 1)[1]
      if not text then
        break
      end
      local entry = string.match(text, " (.*)")
      local _, key = entries.place(entry)
      redis.call("HSET", keys.state, "unknown:" .. range, select(2, util.range(range .. key .. "/")))
      unknown.remove(entry)
      queue.add(entry)
    end
  end
end

-- Fails up to `limit` jobs whose task no worker has known for `age_ms`. Returns how many, and whether more may be due.
function unknown.give_up(age_ms, limit)
  local old, given_up, kib = util.due(keys.unknown_since, clock.ms - age_ms, limit), 0, 0
  for _, entry in ipairs(old) do
    local _, task = entries.read(entry)
    local known_at = tonumber(redis.call("ZSCORE", keys.unknown_tasks, task))
    if known_at > clock.ms - age_ms then
      redis.call("ZADD", keys.unknown_since, known_at, entry)
    elseif kib <= terminate.STEP_KIB then
      local message = "for a day, no worker knew a task named '" .. task .. "'"
      kib, given_up = kib + terminate.stop(entry, nil, "failed", "UnknownTask", message), given_up + 1
    end
  end
  outcomes.commit()
  return given_up, #old == limit or kib > terminate.STEP_KIB
end

return unknown
