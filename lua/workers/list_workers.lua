-- Lists the live workers.
--
-- Reply  now_ms
--        members, records   see workers.lua
-- Cost   O(workers)
local clock = require("core.clock")
local script = require("core.script")
local workers = require("workers.lib.workers")

return script.read(function()
  local members, found = workers.live(), {}
  for i, member in ipairs(members) do
    found[i] = redis.call("HGET", keys.workers, member)
  end
  reply.now_ms, reply.members, reply.records = clock.ms, members, found
end)
