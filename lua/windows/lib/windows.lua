-- A window is a job whose arguments are a range of its buffer's items. It is made empty, with the option `window`, and
-- takes its items when it is first leased. Its envelope then names them, and never changes again:
--   {"window": {"buffer": <name>, "first": "<number>", "count": ..., "overlap": ..., "bytes": ...}}
-- `windows` maps its id to its range, for as long as it has a record.
local buffers = require("windows.lib.buffers")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local items = require("windows.lib.items")
local profile = require("core.profile")
local util = require("core.util")

-- A window is cut short at this size, though it always has one new item.
local MAX_BYTES = 16777216
-- One script deletes about this many items. It leaves the windows beyond that in `window_deletions`, for maintenance.
local MOST_DELETED = 2000

local windows = {}

local deleted = 0

function windows.buffer_of(entry)
  local task = entries.option(entry, "buffer") or select(2, entries.read(entry))
  return buffers.open(task .. "/" .. select(2, entries.place(entry)))
end

local function index(id, window)
  local range = items.range(window.buffer, tonumber(window.first), window.first + window.count, id)
  redis.call("ZADD", keys.window_ranges, 0, range)
  redis.call("HSET", keys.windows, id, range)
end

-- Writes the record of a window that has these items.
function windows.store(entry, window)
  local id = entries.read(entry)
  window.first = string.format("%d", window.first)
  redis.call("HSET", keys.jobs, id, entry .. cjson.encode({ window = window }) .. "\n")
  index(id, window)
end

-- The items before this number wait no longer.
local function move_first(buffer, number)
  buffers.count("items", buffer.first - number)
  buffer.first = number
  buffer.oldest_ms = buffer.next > number and items.added_ms(buffer.name, number) or buffer.oldest_ms
end

-- The buffer's job has taken the items before this number.
local function advance(buffer, number)
  move_first(buffer, number)
  buffers.count("open_jobs", -1)
  buffers.keep_from(buffer, buffer.first - buffer.overlap)
  buffers.save(buffer)
end

-- Fixes the window's items, unless it has them already. Returns the cost, as the KiB that would take as long to read.
function windows.take_items(entry)
  local id = entries.read(entry)
  local buffer = not util.has(keys.windows, id) and windows.buffer_of(entry)
  if not buffer or buffer.job ~= id then
    return 0
  end
  buffers.keep_from(buffer, buffer.first - buffer.overlap)
  -- The overlap gives way, so that new items always have half of the space.
  local bytes, last = 0, buffer.first
  for number = buffer.first - 1, buffer.kept, -1 do
    local size = items.size(buffer.name, number)
    if bytes + size > MAX_BYTES / 2 then
      buffers.keep_from(buffer, number + 1)
      break
    end
    bytes = bytes + size
  end
  while last < math.min(buffer.next, buffer.kept + buffer.max_items) do
    local size = items.size(buffer.name, last)
    if last > buffer.first and bytes + size > MAX_BYTES then
      break
    end
    bytes, last = bytes + size, last + 1
  end
  local count = last - buffer.kept
  windows.store(entry, {
    buffer = buffer.name, first = buffer.kept, count = count, overlap = buffer.first - buffer.kept, bytes = bytes,
  })
  advance(buffer, last)
  return math.floor(bytes / 1024) + 32 + 4 * count
end

local function has_new_items(window)
  for number = window.first + window.overlap, window.first + window.count - 1 do
    if not util.has(keys.items, items.field(window.buffer, number)) then
      return false
    end
  end
  return true
end

-- For a repair: completes what half a script left undone once it had written this record. Returns false for a window
-- that its buffer never heard of, if it has no items: it never took any, or another window has taken and finished them.
-- Also returns the cost, as the bytes that would take as long to read.
function windows.restore(entry, envelope)
  local id, buffer = entries.read(entry), windows.buffer_of(entry)
  local window = envelope ~= "\n" and cjson.decode(envelope).window
  if not window then
    redis.call("HDEL", keys.windows, id)
    return buffer.job == id, 0
  end
  index(id, window)
  if buffer.job == id and window.buffer == buffer.name and window.first + window.count > buffer.first then
    advance(buffer, math.min(window.first + window.count, buffer.next))
  end
  return buffer.job == id or has_new_items(window), 256 * window.count
end

function windows.note_stuck(entry)
  local buffer = windows.buffer_of(entry)
  if buffer.job == entries.read(entry) then
    redis.call("ZADD", keys.stuck, "NX", clock.ms, buffer.name)
  end
end

-- The window has ended and its work has stopped, so its key moves on.
function windows.release_key(entry)
  local buffer = windows.buffer_of(entry)
  if buffer.job == entries.read(entry) then
    buffer.job = nil
    redis.call("ZREM", keys.stuck, buffer.name)
    buffers.save(buffer)
  end
end

-- Deletes the items that only this window needed.
local function delete(id, range)
  local name, first, last = items.read_range(range)
  local buffer = buffers.open(name)
  local needed_from = math.min(items.needed_from(name, range), buffer.is_stored and buffer.kept or math.huge)
  items.delete(name, math.max(first, items.needed_until(name, range)), math.min(last, needed_from))
  redis.call("ZREM", keys.window_ranges, range)
  redis.call("HDEL", keys.windows, id)
  deleted = deleted + 10 + last - first
end

-- For jobs whose records have been deleted, of which some may be windows. Returns whether it left some for later.
function windows.delete(ids)
  for i, range in ipairs(redis.call("HMGET", keys.windows, unpack(ids))) do
    if range and deleted > MOST_DELETED then
      redis.call("ZADD", keys.window_deletions, 0, ids[i])
    elseif range then
      delete(ids[i], range)
    end
  end
  return deleted > MOST_DELETED
end

-- Has maintenance delete the items that a buffer keeps before this number, as if a window had taken them and were gone.
function windows.abandon_items(buffer, number)
  local id = string.format("purged-%d", profile.stamps(1))
  index(id, { buffer = buffer.name, first = buffer.kept, count = number - buffer.kept })
  redis.call("ZADD", keys.window_deletions, 0, id)
  move_first(buffer, number)
  buffer.kept = number
  buffers.save(buffer)
end

-- After abandon_items, for the buffer's job that is about to be cancelled. Its item is no overlap for the next window.
function windows.take_one_item(entry, buffer)
  local first = buffer.first
  windows.store(entry, {
    buffer = buffer.name, first = first, count = 1, overlap = 0, bytes = items.size(buffer.name, first),
  })
  buffer.kept = first + 1
  advance(buffer, first + 1)
end

-- One step of what falls due with time. Returns whether more may be due.
function windows.maintain(limit)
  local more_ids, more_buffers = buffers.expire_ids(5 * limit), buffers.expire(limit)
  local ids = profile.repair and {} or redis.call("ZRANGE", keys.window_deletions, 0, limit - 1)
  if #ids > 0 then
    redis.call("ZREM", keys.window_deletions, unpack(ids))
    return windows.delete(ids) or #ids == limit or more_ids or more_buffers
  end
  return more_ids or more_buffers
end

return windows
