-- Jobs that a caller is waiting for, noted only while memory is short. A caller that reads results in order frees
-- no memory until it has the one that it waits for, so that one starts out of turn, and its result is not kept back.
local clock = require("core.clock")
local dequeue = require("queue.lib.dequeue")
local entries = require("jobs.lib.entries")
local memory = require("outcomes.lib.memory")
local records = require("jobs.lib.records")
local util = require("core.util")

-- Callers ask again every second.
local VALID_MS = 3000
local MOST_LOOKED_AT = 100

local awaited = {}

function awaited.forget_lapsed()
  redis.call("ZREMRANGEBYSCORE", keys.awaited, "-inf", clock.ms)
end

-- Returns whether that is news.
function awaited.add(id)
  return redis.call("ZADD", keys.awaited, clock.ms + VALID_MS, id) == 1
end

function awaited.has(id)
  return tonumber(redis.call("ZSCORE", keys.awaited, id) or 0) > clock.ms
end

-- Whether the results of this many more jobs would fit, beside those of the jobs that are noted already.
local function has_room_for(count)
  local noted = redis.call("ZCOUNT", keys.awaited, "(" .. clock.ms, "+inf")
  return noted < MOST_LOOKED_AT and noted + count <= memory.room_out_of_turn()
end

-- For a job in the queue. One with a key must not overtake others of that key, so those are noted in its place.
-- Returns whether that is news.
function awaited.add_queued(id, entry)
  local domain, key = entries.place(entry)
  local subqueue = entries.subqueue(domain, key)
  local ahead = redis.call("ZLEXCOUNT", keys.queue, "[" .. subqueue, "(" .. entry)
  local next_id = ahead > 0 and key ~= "" and entries.read(util.first(keys.queue, subqueue, 1)[1]) or id
  if ahead > 0 and not awaited.has(next_id) and not has_room_for(key == "" and 1 or ahead + 1) then
    return false
  end
  -- A job whose result is kept back in its worker still counts against its key's cap.
  local running = key ~= "" and util.first(keys.running, "key/" .. key .. "/", 1)[1]
  if running and util.has(keys.lease_records, string.match(running, "[^/]*$")) then
    awaited.add(string.match(running, "[^/]*$"))
  end
  return awaited.add(next_id)
end

local function without_lease()
  local found = {}
  local ids = redis.call("ZREVRANGEBYSCORE", keys.awaited, "+inf", "(" .. clock.ms, "LIMIT", 0, MOST_LOOKED_AT)
  for _, id in ipairs(ids) do
    found[#found + 1] = not util.has(keys.lease_records, id) and not util.has(keys.outcomes, id) and id or nil
  end
  return found
end

function awaited.any_queued()
  return #without_lease() > 0
end

local function keeps_order(entry)
  local domain, key = entries.place(entry)
  return key == "" or util.first(keys.queue, entries.subqueue(domain, key), 1)[1] == entry
end

-- The entry of one that a worker with these tasks can start, if there is one.
function awaited.next(tasks, domain)
  local known = util.set(tasks)
  for _, id in ipairs(memory.has_room_for_awaited() and without_lease() or {}) do
    local entry = records.read(id)
    if entry and redis.call("ZSCORE", keys.queue, entry) and keeps_order(entry)
      and dequeue.may_take_out_of_turn(entry, known, domain) then
      return entry
    end
  end
end

return awaited
