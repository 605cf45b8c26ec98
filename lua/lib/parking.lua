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
  redis.call("SADD", keys.parked_tasks, task)
  require("lib.tenants").hold_order(entry)
end

function parking.remove(list)
  for _, entry in ipairs(list) do
    local _, task = entries.read(entry)
    redis.call("ZREM", keys.parked, task .. " " .. entry)
    redis.call("ZREM", keys.parked_since, entry)
    if entries.count(keys.parked, task .. " ") == 0 then
      redis.call("SREM", keys.parked_tasks, task)
    end
  end
end

-- Up to `limit` parked entries of these tasks in this domain, and how many there are in all.
function parking.find(tasks, domain, limit)
  local found, total = {}, 0
  for i, present in ipairs(#tasks > 0 and redis.call("SMISMEMBER", keys.parked_tasks, unpack(tasks)) or {}) do
    if present == 1 then
      local prefix = tasks[i] .. " " .. domain .. "/"
      total = total + entries.count(keys.parked, prefix)
      for _, text in ipairs(#found < limit and entries.first(keys.parked, prefix, limit - #found) or {}) do
        found[#found + 1] = string.sub(text, #tasks[i] + 2)
      end
    end
  end
  return found, total
end

return parking
