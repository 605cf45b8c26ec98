-- Queues pending jobs, in order, as far as max_queue allows. A job that is not pending is passed over.
--
-- Lists  ids       250 at most
-- Reply  done      how many of the first ids are no longer pending
--        is_full   set if it stopped for lack of room
-- Cost   O(jobs * log backlog)
local enqueue = require("jobs.lib.enqueue")
local entries = require("jobs.lib.entries")
local queue = require("queue.lib.queue")
local records = require("jobs.lib.records")
local script = require("core.script")

-- It stops short once it has read this much.
local MAX_BYTES = 1048576

local ids = lists.ids

return script.write(function()
  local room, bytes = enqueue.room(#ids), 0
  reply.done = 0
  for i, id in ipairs(ids) do
    local entry, envelope = records.read(id)
    if entry and redis.call("ZSCORE", keys.pending, entry) then
      if room == 0 then
        reply.is_full = true
        break
      end
      queue.delay(entry, tonumber(entries.option(entry, "due") or 0))
      redis.call("ZREM", keys.pending, entry)
      room = room - 1
    end
    reply.done, bytes = i, bytes + #(envelope or "")
    if bytes > MAX_BYTES then
      break
    end
  end
end)
