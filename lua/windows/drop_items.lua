-- One step of deleting the items that wait for a window. A window that has taken its items keeps them.
--
-- Args   sender, number   see dedup.lua
--        cursor           of the scan of the buffers; "0" at first
--        until_ms         a buffer whose oldest item is later is left alone, so that busy producers cannot prolong this
-- Reply  dropped          how many items
--        cursor           of the next step, unless this was the last
-- Cost   O(MOST_ITEMS + 100 buffers * log keys)
local buffers = require("windows.lib.buffers")
local items = require("windows.lib.items")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local MOST_ITEMS = 1000
local MOST_BYTES = 67108864
-- A buffer takes about as long as this many items.
local BUFFER_COST = 15

local used, bytes, cancelled = 0, 0, 0

local function has_done_enough()
  return used >= MOST_ITEMS or bytes >= MOST_BYTES
end

local function has_open_job(buffer)
  return buffer.job and not util.has(keys.windows, buffer.job)
end

-- The last item is left to a job, which is cancelled with it. So no job is ever without items.
local function drop(buffer)
  local first, last = buffer.first, buffer.next - (has_open_job(buffer) and 1 or 0)
  while buffer.first < last and not has_done_enough() do
    used, bytes = used + 1, bytes + items.size(buffer.name, buffer.first)
    buffer.first = buffer.first + 1
  end
  local count = buffer.first - first
  used = used + BUFFER_COST
  buffers.count("items", -count)
  -- The buffer is stored before its items go, so that half of this script leaves it naming no item that it needs.
  buffers.save(buffer)
  buffers.keep_from(buffer, buffer.first)
  redis.call("ZREM", keys.buffer_expiry, buffer.name)
  buffers.save(buffer)
  local entry = buffer.first == last and has_open_job(buffer) and terminate.find(buffer.job)
  if entry then
    terminate.stop(entry, nil, "cancelled", "JobCancelled", "its items were purged")
    cancelled, count = cancelled + 1, count + 1
  end
  return count
end

return script.once(function()
  local cursor, found = unpack(redis.call("HSCAN", keys.buffers, args.cursor, "COUNT", 50))
  local dropped, is_cut_short = 0, false
  for i = 1, #found, 2 do
    local buffer = buffers.open(found[i])
    if buffer.next > buffer.first and buffer.oldest_ms <= args.until_ms + 0 then
      dropped = dropped + drop(buffer)
      is_cut_short = has_done_enough()
      if is_cut_short then
        break
      end
    end
  end
  terminate.commit(cancelled)
  return dropped .. " " .. (is_cut_short and args.cursor or cursor ~= "0" and cursor or "")
end, function(summary)
  local dropped, cursor = string.match(summary, "^(%d+) (%d*)")
  reply.dropped, reply.cursor = dropped + 0, cursor ~= "" and cursor
end)
