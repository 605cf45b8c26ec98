-- Deletes a schedule that was put, and turns away any older put that is still on its way. Its jobs stay.
--
-- Args   sender, number   see dedup.lua
--        id
--        version          from claim_name.lua
-- Reply  existed
-- Cost   O(log schedules)
local schedules = require("schedules.lib.schedules")
local script = require("core.script")

return script.once(function()
  local state = schedules.read(args.id)
  -- Each call clears more than it adds, so deletions stay bounded with no worker running.
  schedules.expire_deletions(4)
  redis.call("ZADD", keys.schedule_deletions, "GT", args.version, args.id)
  if not state or state.version > tonumber(args.version) then
    return "0"
  end
  schedules.remove(args.id)
  return "1"
end, function(summary)
  reply.existed = summary == "1"
end)
