-- The processes of format 1 on a profile that has not been upgraded yet. Once it has, they stop their jobs at once and
-- cannot report on them. So they are first asked to finish those jobs and exit, as `fleet workers drain` would ask.
local clock = require("core.clock")
local profile = require("core.profile")
local workers = require("workers.lib.workers")

local old_workers = {}

function old_workers.are_at_work()
  return workers.any_live() or redis.call("ZCOUNT", keys.leases, string.format("(%d", clock.ms), "+inf") > 0
end

-- This leaves the profile as format 1 can use it, so it does without profile.begin.
function old_workers.drain()
  local order = '{"drain":true,"serial":"upgrade"}'
  -- A full Redis lets a script go on once it has made a write that cannot grow memory.
  redis.call("HDEL", keys.state, "")
  for _, member in ipairs(workers.live()) do
    local is_draining = string.find(redis.call("HGET", keys.workers, member) or "", '"state": "draining"', 1, true)
    if not is_draining and redis.call("HGET", keys.orders, member) ~= order then
      redis.call("HSET", keys.orders, member, order)
      profile.publish("wake", "orders " .. string.match(member, "/(.*)"))
    end
  end
end

return old_workers
