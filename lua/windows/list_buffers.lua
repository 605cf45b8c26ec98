-- Reads a page of the buffers, and describes those that have items waiting or a window that keeps failing.
--
-- Args   cursor   "0" at first
-- Reply  cursor   the next; "0" after the last
--        found    for each: its task and key, how many items wait, when the oldest came, when it is ready or 0 if it
--                 waits for its job, that job's id or "", and 1 if it is stuck
-- Cost   O(PAGE * log buffers)
local buffers = require("windows.lib.buffers")
local script = require("core.script")

local PAGE = 100

return script.read(function()
  local cursor, fields = unpack(redis.call("HSCAN", keys.buffers, args.cursor, "COUNT", PAGE))
  local found = {}
  for i = 1, #fields, 2 do
    local buffer, is_stuck = buffers.open(fields[i]), redis.call("ZSCORE", keys.stuck, fields[i])
    if buffer.next > buffer.first or is_stuck then
      local ready_at = tonumber(redis.call("ZSCORE", keys.buffer_times, buffer.name) or 0)
      found[#found + 1] = {
        buffer.task, buffer.key, buffer.next - buffer.first, buffer.oldest_ms, ready_at, buffer.job or "",
        is_stuck and 1 or 0,
      }
    end
  end
  reply.cursor, reply.found = cursor, found
end)
