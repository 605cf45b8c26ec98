-- Fairness between keys. Each lane that has a job and is under its key's cap holds one place in `turns`:
--   <domain>/<priority of its first job><stamp> <key>
-- A lane at its cap is listed in `blocked` instead, where it costs the exchange nothing.
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

local tenants = {}

-- How many more jobs of this key may start.
function tenants.room(key)
  if key == "" or not profile.key_budget then
    return math.huge
  end
  return math.max(0, profile.key_budget - entries.count(keys.seats, "key/" .. key .. "/"))
end

-- Brings a lane's turn up to date. It keeps its place, unless it has just been `served`.
function tenants.refile(domain, key, served)
  local lane = entries.lane(domain, key)
  local head, old = entries.first(keys.queue, lane, 1)[1], redis.call("HGET", keys.turn_of, lane)
  local capped = head and tenants.room(key) == 0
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
    redis.call("HSET", keys.turn_of, lane, turn)
    profile.stirred = profile.stirred or not old
  else
    redis.call("HDEL", keys.turn_of, lane)
  end
  if capped then
    redis.call("ZADD", keys.blocked, 0, key .. "/" .. domain)
  elseif not old then
    redis.call("ZREM", keys.blocked, key .. "/" .. domain)
  end
end

-- The key whose turn it is, and whether another waits behind it.
function tenants.next(domain)
  local turns = entries.first(keys.turns, domain .. "/", 2)
  return turns[1] and string.match(turns[1], " (.*)"), turns[2] ~= nil
end

function tenants.take_seat(key, id)
  redis.call("ZADD", keys.seats, 0, "key/" .. key .. "/" .. id)
end

function tenants.leave_seat(key, id)
  if redis.call("ZREM", keys.seats, "key/" .. key .. "/" .. id) == 1 then
    for _, lane in ipairs(entries.first(keys.blocked, key .. "/", -1)) do
      tenants.refile(string.sub(lane, #key + 2), key)
    end
  end
end

-- Under key_budget 1, a job that steps out of the queue keeps its key waiting, so that order holds.
function tenants.hold_order(entry)
  local _, key = entries.place(entry)
  if key ~= "" and profile.key_budget == 1 then
    tenants.take_seat(key, (entries.read(entry)))
  end
end

function tenants.count_jobs(key, change)
  if redis.call("HINCRBY", keys.key_jobs, key, change) <= 0 then
    redis.call("HDEL", keys.key_jobs, key)
  end
end

function tenants.is_full(key)
  return profile.key_max_queue and key ~= "" and profile.key_max_queue
    <= (redis.call("HGET", keys.key_jobs, key) or 0) - entries.count(keys.seats, "key/" .. key .. "/")
end

return tenants
