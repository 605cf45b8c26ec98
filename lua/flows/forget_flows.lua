-- One step of forgetting every flow that has ended, so that other profiles forget its steps. It is for a profile that
-- is about to be deleted.
--
-- Args   cursor   of the scan of the nodes; "0" at first
-- Reply  cursor   of the next step, unless this was the last
--        and those of outbox.finish
-- Cost   O(100 nodes), and what effort.lua allows
local messages = require("flows.lib.messages")
local retention = require("outcomes.lib.retention")
local script = require("core.script")

return script.write(function()
  local cursor, found = unpack(redis.call("HSCAN", keys.flow_nodes, args.cursor, "COUNT", 100))
  local ids = {}
  for i = 1, #found, 2 do
    ids[#ids + 1] = string.match(found[i], "^job (.*)")
  end
  retention.forget_now(ids)
  messages.finish()
  reply.cursor = cursor ~= "0" and cursor
end)
