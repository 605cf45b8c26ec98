-- Makes all the items that wait for one key ready now.
--
-- Args   sender, number   see dedup.lua
--        tasks, key       as for add_items.lua
-- Reply  waiting          how many items were waiting
-- Cost   O(log keys)
local buffers = require("windows.lib.buffers")
local script = require("core.script")
local util = require("core.util")

return script.once(function()
  local buffer = buffers.find(util.words(args.tasks), args.key)
  if buffer.next > buffer.first then
    buffer.flushed = buffer.next
    buffers.save(buffer)
  end
  return string.format("%d", buffer.next - buffer.first)
end, function(waiting)
  reply.waiting = tonumber(waiting)
end)
