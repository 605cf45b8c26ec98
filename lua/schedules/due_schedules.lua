-- Names the schedules that are due, longest due first.
--
-- Args   limit
--        after     the id of one to go on behind, or "". If that is no longer due, it starts from the first.
-- Reply  ids
--        next_ms   until the first of the others is due, if there are any
-- Cost   O(limit + log schedules)
local clock = require("core.clock")
local script = require("core.script")

return script.read(function()
  local now = string.format("%d", clock.ms)
  local due, rank = redis.call("ZCOUNT", keys.schedule_times, "-inf", now), 0
  if args.after ~= "" then
    rank = redis.call("ZRANK", keys.schedule_times, args.after) or due
    rank = rank < due and rank + 1 or 0
  end
  reply.ids = rank < due and redis.call("ZRANGE", keys.schedule_times, rank, math.min(rank + args.limit, due) - 1) or {}
  local following = redis.call("ZRANGE", keys.schedule_times, due, due, "WITHSCORES")[2]
  reply.next_ms = following and following - clock.ms or false
end)
