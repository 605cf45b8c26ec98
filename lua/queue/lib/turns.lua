-- Fairness between keys, and their caps. Each subqueue that has a job and is under its key's cap has one member of
-- `turns`:
--   <domain>/<priority of its first job><stamp> <key>
-- A subqueue at its cap is listed in `blocked` instead, where it costs the exchange nothing.
local entries = require("jobs.lib.entries")
local profile = require("core.profile")
local util = require("core.util")

local turns = {}

local function running(key)
  return util.count(keys.running, "key/" .. key .. "/")
end

-- How many more jobs of this key may start.
function turns.room(key)
  if key == "" or not profile.key_budget then
    return math.huge
  end
  return math.max(0, profile.key_budget - running(key))
end

-- Brings a subqueue's turn up to date. It keeps its place, unless it has just been `served`.
function turns.update(domain, key, served)
  local subqueue = entries.subqueue(domain, key)
  local head, old = util.first(keys.queue, subqueue, 1)[1], redis.call("HGET", keys.turn_of, subqueue)
  local capped = head and turns.room(key) == 0
  local prefix = head and not capped and domain .. "/" .. select(3, entries.place(head))
  if prefix and old and not served and string.sub(old, 1, #prefix) == prefix then
    return
  end
  if old then
    redis.call("ZREM", keys.turns, old)
  end
  if prefix then
    local turn = string.format("%s%013x %s", prefix, profile.stamps(1), key)
    redis.call("ZADD", keys.turns, 0, turn)
    redis.call("HSET", keys.turn_of, subqueue, turn)
    profile.wake_needed = profile.wake_needed or not old
  else
    redis.call("HDEL", keys.turn_of, subqueue)
  end
  if capped then
    redis.call("ZADD", keys.blocked, 0, key .. "/" .. domain)
  elseif not old then
    redis.call("ZREM", keys.blocked, key .. "/" .. domain)
  end
end

-- The key whose turn it is, and whether another waits behind it.
function turns.next(domain)
  local first = util.first(keys.turns, domain .. "/", 2)
  return first[1] and string.match(first[1], " (.*)"), first[2] ~= nil
end

-- The job counts against its key's cap from now on.
function turns.count_as_running(key, id)
  redis.call("ZADD", keys.running, 0, "key/" .. key .. "/" .. id)
end

function turns.stop_counting(key, id)
  if redis.call("ZREM", keys.running, "key/" .. key .. "/" .. id) == 1 then
    for _, member in ipairs(util.first(keys.blocked, key .. "/", -1)) do
      turns.update(string.sub(member, #key + 2), key)
    end
  end
end

-- Under key_budget 1, a job that steps out of the queue keeps its key waiting, so that order holds.
function turns.hold_order(entry)
  local _, key = entries.place(entry)
  if key ~= "" and profile.key_budget == 1 then
    turns.count_as_running(key, (entries.read(entry)))
  end
end

function turns.count_jobs(key, change)
  if redis.call("HINCRBY", keys.key_jobs, key, change) <= 0 then
    redis.call("HDEL", keys.key_jobs, key)
  end
end

function turns.is_full(key)
  return profile.key_max_queue and key ~= ""
    and profile.key_max_queue <= (redis.call("HGET", keys.key_jobs, key) or 0) - running(key)
end

-- After key_budget has changed, looks again at up to `limit` of the keys that were at the old cap. Returns how many.
function turns.unblock(limit)
  local from = redis.call("HGET", keys.state, "unblock_from")
  local members = from and redis.call("ZRANGEBYLEX", keys.blocked, from, "+", "LIMIT", 0, limit) or {}
  for _, member in ipairs(members) do
    local key, domain = string.match(member, "^([^/]*)/(.*)")
    turns.update(domain, key)
  end
  if #members == limit then
    redis.call("HSET", keys.state, "unblock_from", "(" .. members[limit])
  elseif from then
    redis.call("HDEL", keys.state, "unblock_from")
  end
  return #members
end

return turns
