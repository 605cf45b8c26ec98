-- Steps of flows are never shed. Under max_queue they wait in `pending`, oldest first, until the queue has room.
local backlog = require("admission.lib.backlog")
local bulk = require("core.bulk")
local clock = require("core.clock")
local enqueue = require("jobs.lib.enqueue")
local entries = require("jobs.lib.entries")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local urgent_steps = require("flows.lib.urgent_steps")

local MOST_AT_ONCE = 256

local pending = {}

local function place(list)
  local ready = {}
  for _, entry in ipairs(list) do
    local due = tonumber(entries.option(entry, "due") or 0)
    if due > clock.ms then
      queue.delay(entry, due)
    else
      ready[#ready + 1] = entry
    end
  end
  enqueue.place(ready, clock.ms)
end

-- Returns whether there may be room for more.
function pending.feed()
  -- What fills max_queue may be delayed jobs, or the items of a window that waits for this very step.
  local room = math.max(backlog.room(MOST_AT_ONCE), 1 - redis.call("EXISTS", keys.queue))
  local list = room > 0 and redis.call("ZRANGE", keys.pending, 0, room - 1) or {}
  bulk.call_with("ZREM", keys.pending, list)
  place(list)
  return #list == MOST_AT_ONCE
end

function pending.add_all(list)
  urgent_steps.add_all(list)
  if not profile.max_queue then
    return place(list)
  end
  local members = {}
  for i, entry in ipairs(list) do
    members[2 * i - 1], members[2 * i] = string.format("%d", entries.stamp(entry)), entry
  end
  if bulk.call_with("ZADD", keys.pending, members) then
    pending.feed()
  end
end

return pending
