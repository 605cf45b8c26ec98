-- Windows. A box, named "<task>/<key>", collects one key's items under consecutive numbers:
--   kept .. first-1   the tail of the last window, which is the next one's overlap
--   first .. next-1   items that wait
-- When a box is ready it gets one job, and no other until that has ended and its work has stopped. The
-- job is made empty, with the term window=open, and takes its items when it is first leased.
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

-- A window is cut short at this size, though it always has one new item.
local MAX_BYTES = 16777216
local NUMBERS = {
  "kept", "first", "next", "flushed", "oldest_ms", "newest_ms", "max_items", "quiet", "max_wait", "overlap", "remember",
}

local windows = {}

-- A box is stored as its job's id or "-", and then NUMBERS.
function windows.open(name)
  local stored = require("lib.words")(redis.call("HGET", keys.boxes, name) or "-")
  local box = { name = name, job = stored[1] ~= "-" and stored[1] or nil }
  for i, field in ipairs(NUMBERS) do
    box[field] = tonumber(stored[i + 1] or 0)
  end
  return box
end

local function item_field(box, number)
  return string.format("%s/%d", box.name, number)
end

local function count(what, change)
  if change ~= 0 then
    redis.call("HINCRBY", keys.state, "windows:" .. what, change)
  end
end

local function forget_items(box, up_to)
  for number = box.kept, up_to - 1 do
    redis.call("HDEL", keys.items, item_field(box, number))
  end
  box.kept = up_to
end

local function ready_at(box)
  local overlap = math.min(box.first - box.kept, box.overlap)
  if box.flushed > box.first or box.next - box.first + overlap >= box.max_items then
    return clock.ms
  end
  return math.min(box.newest_ms + box.quiet, box.oldest_ms + box.max_wait)
end

local function make_job(box)
  local task, key = string.match(box.name, "^([^/]*)/(.*)")
  -- Redis has no source of random ids. The stamp makes this one unique.
  box.job = string.sub(redis.sha1hex(string.format("%s %d", box.name, profile.stamps(1))), 1, 20)
  require("lib.queue").add(require("lib.intake").store(box.job, task, "", "", key, { window = "open" }))
  profile.count("submitted", 1)
  count("open_jobs", 1)
end

-- Stores the box, and files it under what it waits for: its job, its time, or its expiry.
function windows.save(box)
  local due = not box.job and box.next > box.first and ready_at(box)
  if due and due <= clock.ms then
    make_job(box)
  end
  if due and not box.job then
    local before = redis.call("ZRANGE", keys.box_times, 0, 0, "WITHSCORES")[2]
    redis.call("ZADD", keys.box_times, string.format("%d", due), box.name)
    if not before or due < tonumber(before) then
      profile.publish("wake", "")
    end
  else
    redis.call("ZREM", keys.box_times, box.name)
  end
  if box.job or due then
    redis.call("ZREM", keys.box_expiry, box.name)
  elseif box.kept == box.first then
    return redis.call("HDEL", keys.boxes, box.name)
  else
    redis.call("ZADD", keys.box_expiry, "NX", string.format("%d", clock.ms + box.remember), box.name)
  end
  local stored = { box.job or "-" }
  for i, field in ipairs(NUMBERS) do
    stored[i + 1] = string.format("%d", box[field])
  end
  redis.call("HSET", keys.boxes, box.name, table.concat(stored, " "))
end

function windows.append(box, payloads)
  local fields, now = {}, string.format("%d ", clock.ms)
  for i, payload in ipairs(payloads) do
    fields[2 * i - 1], fields[2 * i] = item_field(box, box.next + i - 1), now .. payload
  end
  redis.call("HSET", keys.items, unpack(fields))
  -- An overlap whose time is up is gone, whether or not a worker has swept it.
  if tonumber(redis.call("ZSCORE", keys.box_expiry, box.name) or clock.ms + 1) <= clock.ms then
    forget_items(box, box.first)
  end
  box.oldest_ms = box.next == box.first and clock.ms or box.oldest_ms
  box.next, box.newest_ms = box.next + #payloads, clock.ms
  count("items", #payloads)
end

local function box_of(entry)
  local _, task = entries.read(entry)
  return windows.open(task .. "/" .. select(2, entries.place(entry)))
end

-- The box's job has taken the items before this number.
local function pass_items(box, up_to)
  count("items", box.first - up_to)
  count("open_jobs", -1)
  box.first = up_to
  forget_items(box, math.max(box.kept, box.first - box.overlap))
  local oldest = box.next > box.first and redis.call("HGET", keys.items, item_field(box, box.first))
  box.oldest_ms = oldest and tonumber(string.match(oldest, "^%d+")) or box.oldest_ms
  windows.save(box)
end

-- Moves items into the job's record, where they never change again:
--   window <ref> <key> <overlap> <length of each item>...\n<the items>
-- Returns the job's new entry, and how heavy the step was in KiB or its like.
function windows.freeze(entry)
  local box, id = box_of(entry), entries.read(entry)
  forget_items(box, math.max(box.kept, box.first - box.overlap))
  -- The overlap gives way, so that new items always have half of the room.
  local overlap_bytes = 0
  for number = box.first - 1, box.kept, -1 do
    overlap_bytes = overlap_bytes + redis.call("HSTRLEN", keys.items, item_field(box, number))
    if overlap_bytes > MAX_BYTES / 2 then
      forget_items(box, number + 1)
      break
    end
  end
  local overlap, items, lengths, bytes, up_to = 0, {}, {}, 0, box.first
  for number = box.kept, math.min(box.next, box.kept + box.max_items) - 1 do
    local item = redis.call("HGET", keys.items, item_field(box, number))
    if number > box.first and bytes + #(item or "") > MAX_BYTES then
      break
    end
    up_to = math.max(up_to, number + 1)
    -- Half a script can have deleted items that were done with.
    if item then
      items[#items + 1] = string.sub(item, string.find(item, " ", 1, true) + 1)
      lengths[#items], bytes = #items[#items], bytes + #item
      overlap = number < box.first and #items or overlap
    end
  end

  local kib = math.floor(bytes / 1024)
  local frozen = string.gsub(entry, " 0 window=open$", string.format(" %d up_to=%d window=frozen", kib, up_to))
  local head = string.format("window %s:%s %s %d %s\n", string.match(keys.state, "{(.*)}"), id,
    select(2, entries.place(entry)), overlap, table.concat(lengths, " "))
  -- The record comes first, so that the items are never nowhere.
  redis.call("HSET", keys.jobs, id, frozen .. "\n" .. head .. table.concat(items))
  pass_items(box, up_to)
  return frozen, kib + 32 + 4 * #items
end

-- Completes a freeze that stopped after the record. Returns whether the window is its key's present one.
function windows.finish_freeze(entry)
  local box, up_to = box_of(entry), tonumber(entries.term(entry, "up_to") or 0)
  local is_present = box.job == entries.read(entry)
  if is_present and up_to > box.first then
    pass_items(box, math.min(up_to, box.next))
  end
  return is_present
end

function windows.note_stuck(entry)
  redis.call("ZADD", keys.stuck, "NX", clock.ms, box_of(entry).name)
end

-- The window has ended and its work has stopped, so its key moves on.
function windows.release(entry)
  local box = box_of(entry)
  if box.job == entries.read(entry) then
    box.job = nil
    redis.call("ZREM", keys.stuck, box.name)
    windows.save(box)
  end
end

-- Makes jobs for a step of the boxes whose time has come.
function windows.promote()
  for _, name in ipairs(require("lib.due")(keys.box_times, clock.ms, 100)) do
    windows.save(windows.open(name))
  end
end

-- Both return whether more may be due.

function windows.expire_ids(limit)
  local old = require("lib.due")(keys.item_ids, clock.ms, limit)
  if #old > 0 then
    redis.call("ZREM", keys.item_ids, unpack(old))
  end
  return #old == limit
end

function windows.expire_boxes(limit)
  local names, steps = require("lib.due")(keys.box_expiry, clock.ms, limit), 0
  for _, name in ipairs(names) do
    local box = windows.open(name)
    steps = steps + box.first - box.kept
    forget_items(box, box.first)
    redis.call("ZREM", keys.box_expiry, name)
    redis.call("HDEL", keys.boxes, name)
    if steps > 10 * limit then
      return true
    end
  end
  return #names == limit
end

return windows
