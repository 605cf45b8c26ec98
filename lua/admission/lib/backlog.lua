-- How many of `wanted` more jobs max_queue admits. It bounds every job that is neither running nor ended,
-- and every item that waits for a window. A window that has not taken its items yet is counted by them.
local keys = require("lib.keys")
local profile = require("lib.profile")

return function(wanted)
  local windows = redis.call("HMGET", keys.state, "windows:items", "windows:open_jobs")
  local size = (windows[1] or 0) - (windows[2] or 0) + redis.call("ZCARD", keys.queue)
    + redis.call("ZCARD", keys.parked) + redis.call("ZCARD", keys.delayed) + redis.call("ZCARD", keys.benched)
  return math.max(0, math.min(wanted, profile.max_queue - size))
end
