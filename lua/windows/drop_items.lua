-- One step of deleting the items that wait for a window. A window that has taken its items keeps them.
--
-- Args   sender, number   see dedup.lua
--        cursor           of the scan of the buffers; "0" at first
--        until_ms         items that were added later stay
-- Reply  dropped          how many items
--        cancelled        how many windows, which had been waiting for a slot
--        cursor           of the next step, unless this was the last
-- Cost   O(MOST_ITEMS + 100 buffers * (log keys + log items))
local buffers = require("windows.lib.buffers")
local items = require("windows.lib.items")
local profile = require("core.profile")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")
local windows = require("windows.lib.windows")

local MOST_ITEMS = 1000
local MOST_BYTES = 67108864
-- A buffer takes about as long as this many items.
local BUFFER_COST = 15

local until_ms = args.until_ms + 0
local used, bytes, cancelled = 0, 0, 0

local function has_done_enough()
  return used >= MOST_ITEMS or bytes >= MOST_BYTES
end

-- The entry of the buffer's job, if that has not taken its items yet.
local function open_job(buffer)
  return buffer.job and not util.has(keys.windows, buffer.job) and terminate.find(buffer.job)
end

-- The number of the first item that stays. The buffer's oldest does not.
local function first_to_stay(buffer)
  local low, high = buffer.first + 1, buffer.next
  while low < high and buffer.newest_ms > until_ms do
    local middle = math.floor((low + high) / 2)
    used = used + 1
    if (items.added_ms(buffer.name, middle) or 0) > until_ms then
      high = middle
    else
      low = middle + 1
    end
  end
  return high
end

-- The last item to go is left to the job, which is cancelled with it. So no job is ever without items.
local function drop(buffer)
  local entry = open_job(buffer)
  local number, last = buffer.first, first_to_stay(buffer) - (entry and 1 or 0)
  while number < last and not has_done_enough() do
    used, bytes, number = used + 1, bytes + items.size(buffer.name, number), number + 1
  end
  local count = number - buffer.first
  used = used + BUFFER_COST
  windows.abandon_items(buffer, number)
  if entry and number == last then
    windows.take_one_item(entry, buffer)
    terminate.stop(entry, nil, "cancelled", "JobCancelled", "its items were purged")
    cancelled, count = cancelled + 1, count + 1
  end
  return count
end

-- Returns how many items it dropped, and the next cursor.
local function drop_some()
  local cursor, found = unpack(redis.call("HSCAN", keys.buffers, args.cursor, "COUNT", 50))
  local dropped = 0
  for i = 1, #found, 2 do
    local buffer = buffers.open(found[i])
    if buffer.next > buffer.first and buffer.oldest_ms <= until_ms then
      dropped = dropped + drop(buffer)
      if has_done_enough() then
        return dropped, args.cursor
      end
    end
  end
  return dropped, cursor == "0" and "end" or cursor
end

-- The step after one that drops items deletes them. Half of a script that did both could take effect underneath a later
-- window that has those items.
return script.once(function()
  if not profile.repair and redis.call("EXISTS", keys.window_deletions) == 1 then
    windows.maintain(100)
    return "0 0 " .. args.cursor
  elseif args.cursor == "end" then
    return "0 0 "
  end
  local dropped, cursor = drop_some()
  terminate.commit(cancelled)
  return dropped .. " " .. cancelled .. " " .. cursor
end, function(summary)
  local dropped, windows_cancelled, cursor = string.match(summary, "^(%d+) (%d+) (.*)")
  reply.dropped, reply.cancelled, reply.cursor = dropped + 0, windows_cancelled + 0, cursor ~= "" and cursor
end)
