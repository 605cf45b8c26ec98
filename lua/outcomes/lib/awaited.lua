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
  redis.call("ZREMRANGEBYSCORE", keys.awaited_groups, "-inf", clock.ms)
end

-- `key` is `awaited` or `awaited_groups`. Returns whether that is news.
function awaited.add_to(key, id)
  return redis.call("ZADD", key, clock.ms + VALID_MS, id) == 1
end

function awaited.add(id)
  return awaited.add_to(keys.awaited, id)
end

-- The ids that were last noted in such a key.
function awaited.latest(key)
  return redis.call("ZREVRANGEBYSCORE", key, "+inf", "(" .. clock.ms, "LIMIT", 0, MOST_LOOKED_AT)
end

local function is_due(entry)
  return entries.waits_from(entry) <= clock.ms
end

-- Whether a job is queued, or is a step that lacks only room in the queue.
function awaited.is_in_line(entry)
  return redis.call("ZSCORE", keys.queue, entry) or redis.call("ZSCORE", keys.pending, entry) and is_due(entry)
end

-- The entry that must start next for this one's turn to come, since a job must not overtake others of its key.
local function first_of_key(entry)
  local domain, key = entries.place(entry)
  if key == "" then
    return entry
  end
  local subqueue = entries.subqueue(domain, key)
  local first = redis.call("ZRANGEBYLEX", keys.queue, "[" .. subqueue, "(" .. entry, "LIMIT", 0, 1)[1]
  local rank = not first and redis.call("ZRANK", keys.pending, entry)
  for _, each in ipairs(rank and redis.call("ZRANGE", keys.pending, 0, math.min(rank, MOST_LOOKED_AT)) or {}) do
    if string.sub(each, 1, #subqueue) == subqueue and is_due(each) then
      return each
    end
  end
  return first or entry
end

function awaited.has(id)
  return tonumber(redis.call("ZSCORE", keys.awaited, id) or 0) > clock.ms
end

-- Whether the results of this many more jobs would fit, beside those of the jobs that are noted already.
local function has_room_for(count)
  local noted = redis.call("ZCOUNT", keys.awaited, "(" .. clock.ms, "+inf")
  return noted < MOST_LOOKED_AT and noted + count <= memory.room_out_of_turn()
end

-- For a job that is in line. Those before it in its key are noted in its place. Returns whether that is news.
function awaited.add_queued(entry)
  local domain, key = entries.place(entry)
  local subqueue = entries.subqueue(domain, key)
  local ahead = redis.call("ZLEXCOUNT", keys.queue, "[" .. subqueue, "(" .. entry)
  local next_id = entries.read(first_of_key(entry))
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
  for _, id in ipairs(awaited.latest(keys.awaited)) do
    found[#found + 1] = not util.has(keys.lease_records, id) and not util.has(keys.outcomes, id) and id or nil
  end
  return found
end

function awaited.any_queued()
  return #without_lease() > 0
end

-- The entry of one that a worker with these tasks can start, if there is one.
function awaited.next(tasks, domain)
  local known = util.set(tasks)
  for _, id in ipairs(memory.has_room_for_awaited() and without_lease() or {}) do
    local entry = records.read(id)
    if entry and awaited.is_in_line(entry) and first_of_key(entry) == entry
      and dequeue.may_take_out_of_turn(entry, known, domain) then
      return entry
    end
  end
end

return awaited
