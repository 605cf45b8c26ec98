-- Moves jobs into and out of the places where they wait.
local buffers = require("windows.lib.buffers")
local bulk = require("core.bulk")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local key_counts = require("admission.lib.key_counts")
local profile = require("core.profile")
local turns = require("queue.lib.turns")
local unknown = require("queue.lib.unknown")
local util = require("core.util")

local queue = {}

-- For jobs that have joined or left the queue. They do not count as running.
local function update_turns(list, are_new)
  local job_keys, ids, subqueues, seen = {}, {}, {}, {}
  for _, entry in ipairs(list) do
    local domain, key = entries.place(entry)
    if key ~= "" then
      local name = entries.subqueue(domain, key)
      if not are_new then
        job_keys[#ids + 1], ids[#ids + 1] = key, entries.read(entry)
      end
      if not seen[name] then
        seen[name], subqueues[#subqueues + 1] = true, { domain = domain, key = key }
      end
    end
  end
  if ids[1] then
    key_counts.stop_counting(job_keys, ids)
  end
  if subqueues[1] then
    turns.update_all(subqueues, are_new)
  end
end

-- Puts jobs in their places, whatever max_queue says: they were accepted once. Jobs that `are_new` cost less.
function queue.add_all(list, are_new)
  local places, arrivals, has_keys = {}, {}, false
  for i, entry in ipairs(list) do
    places[2 * i - 1], places[2 * i] = "0", entry
    -- Plain entries sort by age. The oldest of the others is found through `arrivals`.
    if not entries.is_plain(entry) then
      arrivals[#arrivals + 1], arrivals[#arrivals + 2] = string.format("%d", entries.waits_from(entry)), entry
      has_keys = has_keys or select(2, entries.place(entry)) ~= ""
    end
  end
  if places[1] then
    redis.call("ZADD", keys.queue, unpack(places))
    profile.wake_needed = true
  end
  if arrivals[1] then
    redis.call("ZADD", keys.arrivals, unpack(arrivals))
  end
  if has_keys then
    update_turns(list, are_new)
  end
end

function queue.add(entry)
  queue.add_all({ entry })
end

function queue.delay_all(list, due_ms, are_new)
  if due_ms <= clock.ms or #list == 0 then
    return queue.add_all(list, are_new)
  end
  local members, due = {}, string.format("%d", due_ms)
  for i, entry in ipairs(list) do
    members[2 * i - 1], members[2 * i] = due, entry
  end
  redis.call("ZADD", keys.delayed, unpack(members))
  -- Idle workers sleep until the first delayed job, so they must hear of a new first.
  if util.set(list)[redis.call("ZRANGE", keys.delayed, "0", "0")[1]] then
    profile.publish("wake", "")
  end
end

function queue.delay(entry, due_ms)
  queue.delay_all({ entry }, due_ms)
end

-- Takes a job that has no lease out of wherever it waits.
function queue.remove(entry)
  redis.call("ZREM", keys.arrivals, entry)
  if redis.call("ZREM", keys.queue, entry) + redis.call("ZREM", keys.delayed, entry)
    + redis.call("ZREM", keys.failed_trials, entry) == 0
    and redis.call("ZREM", keys.pending, entry) + redis.call("ZREM", keys.flows, entry)
    + redis.call("ZREM", keys.oversized, entry) == 0 then
    unknown.remove(entry)
  end
  update_turns({ entry })
  -- Jobs without a key have a turn only while they compete with keyed ones.
  local domain, key = entries.place(entry)
  if key == "" and util.has(keys.turn_of, entries.subqueue(domain, "")) then
    turns.update(domain, "")
  end
end

-- Moves entries from `key`, another sorted set, into the queue.
function queue.move_from(key, list)
  bulk.call_with("ZREM", key, list)
  queue.add_all(list)
end

-- Calls `step` if the first member of `key` is due. Returns the ms until the first then, if there is one.
local function step_through(key, step)
  local first = redis.call("ZRANGE", key, 0, 0, "WITHSCORES")[2]
  if first and tonumber(first) <= clock.ms then
    step()
    first = redis.call("ZRANGE", key, 0, 0, "WITHSCORES")[2]
  end
  return first and math.max(0, math.ceil(first - clock.ms))
end

-- Queues a step of the delayed jobs, windows and waiting keys that are due. Returns the ms until the next, if any.
function queue.promote()
  if redis.call("EXISTS", keys.delayed, keys.buffer_times, keys.key_times) == 0 then
    return nil
  end
  local job = step_through(keys.delayed, function()
    queue.move_from(keys.delayed, util.due(keys.delayed, clock.ms, 200))
  end)
  local window = step_through(keys.buffer_times, function()
    buffers.promote()
  end)
  local key = redis.call("EXISTS", keys.key_times) == 1 and turns.unblock_due()
  local wait = math.min(job or math.huge, window or math.huge, key or math.huge)
  return wait < math.huge and wait or nil
end

return queue
