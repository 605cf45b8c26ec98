-- A buffer, named "<task>/<key>", collects one key's items under consecutive numbers:
--   kept .. first-1   the end of the last window, which is the next one's overlap
--   first .. next-1   items that wait
-- When a buffer is ready it gets one job, and no other until that has ended and its work has stopped.
--
-- A window that is being renamed still has one buffer for each key, under the name that got the first item. Its other
-- names are links to that: their fields of `buffers` hold "=<task>". They last as long as the buffer.
local clock = require("core.clock")
local enqueue = require("jobs.lib.enqueue")
local items = require("windows.lib.items")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local util = require("core.util")

-- A buffer is stored as its job's id or "-", and then these. If it has links, there follow the `task` that its next
-- job is for, and the tasks of the `links`.
local NUMBERS = {
  "kept", "first", "next", "flushed", "oldest_ms", "newest_ms", "max_items", "quiet", "max_wait", "overlap", "remember",
}

local buffers = {}

-- The task and the key.
function buffers.read_name(name)
  return string.match(name, "^([^/]*)/(.*)")
end

-- A link opens as an empty buffer that `leads_to` the name of another.
function buffers.open(name)
  local text = redis.call("HGET", keys.buffers, name) or "-"
  local target, task, key = string.match(text, "^=(.*)"), buffers.read_name(name)
  local stored = util.words(target and "-" or text)
  local buffer = {
    name = name, key = key, job = stored[1] ~= "-" and stored[1] or nil, is_stored = stored[2] ~= nil,
    task = stored[#NUMBERS + 2] or task, links = { unpack(stored, #NUMBERS + 3) },
    leads_to = target and target .. "/" .. key,
  }
  for i, field in ipairs(NUMBERS) do
    buffer[field] = tonumber(stored[i + 1] or 0)
  end
  return buffer
end

local function follow(task, key)
  local buffer = buffers.open(task .. "/" .. key)
  return buffer.leads_to and buffers.open(buffer.leads_to) or buffer
end

-- The buffer that a key has under any of a window's names; or else a new one, under the first.
function buffers.find(tasks, key)
  local new
  for _, task in ipairs(tasks) do
    local buffer = follow(task, key)
    if buffer.is_stored then
      return buffer
    end
    new = new or buffer
  end
  return new
end

-- Makes all of a window's names lead to this buffer, except any that has a buffer already. Its next job is for the
-- first name, so that the buffer outlives the code that knows an earlier one. The caller must save it.
function buffers.link(buffer, tasks)
  local own, is_linked = buffers.read_name(buffer.name), util.set(buffer.links)
  for _, task in ipairs(tasks) do
    if task ~= own and not follow(task, buffer.key).is_stored then
      redis.call("HSET", keys.buffers, task .. "/" .. buffer.key, "=" .. own)
      buffer.links[#buffer.links + 1] = not is_linked[task] and task or nil
    end
  end
  buffer.task = tasks[1]
end

local function delete(buffer)
  redis.call("HDEL", keys.buffers, buffer.name)
  for _, task in ipairs(buffer.links) do
    local link = buffers.open(task .. "/" .. buffer.key)
    if link.leads_to == buffer.name then
      redis.call("HDEL", keys.buffers, link.name)
    end
  end
end

-- Changes the count of waiting "items", or of "open_jobs", which have not taken theirs yet.
function buffers.count(what, change)
  if change ~= 0 then
    redis.call("HINCRBY", keys.state, "windows:" .. what, change)
  end
end

-- The buffer no longer needs the items before this number.
function buffers.keep_from(buffer, number)
  if number > buffer.kept then
    items.delete(buffer.name, math.max(buffer.kept, items.needed_until(buffer.name)), number)
    buffer.kept = number
  end
end

local function ready_at(buffer)
  local overlap = math.min(buffer.first - buffer.kept, buffer.overlap)
  if buffer.flushed > buffer.first or buffer.next - buffer.first + overlap >= buffer.max_items then
    return clock.ms
  end
  return math.min(buffer.newest_ms + buffer.quiet, buffer.oldest_ms + buffer.max_wait)
end

-- Whether its waiting items would be made into a window now, if it had no job.
function buffers.is_ready(buffer)
  return buffer.next > buffer.first and ready_at(buffer) <= clock.ms
end

local function make_job(buffer)
  local own = buffers.read_name(buffer.name)
  -- Redis has no source of random ids. The stamp makes this one unique.
  buffer.job = string.sub(redis.sha1hex(string.format("%s %d", buffer.name, profile.stamps(1))), 1, 20)
  local job = { id = buffer.job, task = buffer.task, domain = "", key = buffer.key, envelope = "\n" }
  queue.add(enqueue.store(job, { window = true, buffer = buffer.task ~= own and own }))
  profile.count("submitted", 1)
  buffers.count("open_jobs", 1)
end

-- Stores the buffer, and lists it under what it waits for: its job, its time, or its expiry.
function buffers.save(buffer)
  local due = not buffer.job and buffer.next > buffer.first and ready_at(buffer)
  if due and due <= clock.ms then
    make_job(buffer)
  end
  if due and not buffer.job then
    local before = redis.call("ZRANGE", keys.buffer_times, 0, 0, "WITHSCORES")[2]
    redis.call("ZADD", keys.buffer_times, string.format("%d", due), buffer.name)
    if not before or due < tonumber(before) then
      profile.publish("wake", "")
    end
  else
    redis.call("ZREM", keys.buffer_times, buffer.name)
  end
  if buffer.job or due then
    redis.call("ZREM", keys.buffer_expiry, buffer.name)
  elseif buffer.kept == buffer.first then
    return delete(buffer)
  else
    redis.call("ZADD", keys.buffer_expiry, "NX", string.format("%d", clock.ms + buffer.remember), buffer.name)
  end
  local stored = { buffer.job or "-" }
  for i, field in ipairs(NUMBERS) do
    stored[i + 1] = string.format("%d", buffer[field])
  end
  if buffer.links[1] then
    stored[#stored + 1] = buffer.task .. " " .. table.concat(buffer.links, " ")
  end
  redis.call("HSET", keys.buffers, buffer.name, table.concat(stored, " "))
end

-- `labels` is as for items.store.
function buffers.append(buffer, payloads, labels)
  -- Each item uses up a stamp, so a buffer that is made again starts above all the numbers that it had. Otherwise a
  -- worker that has lost its lease could read a later window's items.
  local stamp = profile.stamps(#payloads)
  if not buffer.is_stored then
    local number = math.max(stamp, items.needed_until(buffer.name))
    buffer.kept, buffer.first, buffer.next = number, number, number
  end
  items.store(buffer.name, buffer.next, payloads, labels)
  -- An overlap whose time is up is gone, whether or not a worker has swept it.
  if tonumber(redis.call("ZSCORE", keys.buffer_expiry, buffer.name) or clock.ms + 1) <= clock.ms then
    buffers.keep_from(buffer, buffer.first)
  end
  buffer.oldest_ms = buffer.next == buffer.first and clock.ms or buffer.oldest_ms
  buffer.next, buffer.newest_ms = buffer.next + #payloads, clock.ms
  buffers.count("items", #payloads)
end

-- Makes jobs for a step of the buffers whose time has come.
function buffers.promote()
  for _, name in ipairs(util.due(keys.buffer_times, clock.ms, 100)) do
    buffers.save(buffers.open(name))
  end
end

-- Forgets up to `limit` ids of items, and returns whether more may be due.
function buffers.expire_ids(limit)
  local old = util.due(keys.item_ids, clock.ms, limit)
  if #old > 0 then
    redis.call("ZREM", keys.item_ids, unpack(old))
  end
  return #old == limit
end

-- Forgets up to `limit` idle buffers, and returns whether more may be due.
function buffers.expire(limit)
  local names, steps = util.due(keys.buffer_expiry, clock.ms, limit), 0
  for _, name in ipairs(names) do
    local buffer = buffers.open(name)
    steps = steps + buffer.first - buffer.kept
    buffers.keep_from(buffer, buffer.first)
    redis.call("ZREM", keys.buffer_expiry, name)
    delete(buffer)
    if steps > 10 * limit then
      return true
    end
  end
  return #names == limit
end

return buffers
