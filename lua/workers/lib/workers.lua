-- Who serves the profile. A worker is listed as "<domain>/<name>", with a card of
--   <seen at> <1 if it takes jobs> <slots> <1 if it took any since its last beat> <JSON of its own>
local clock = require("lib.clock")
local keys = require("lib.keys")

local workers = {}

-- A domain is live while a worker in it takes jobs.
local function recount(domain)
  local listed = redis.call("ZREVRANGEBYSCORE", keys.worker_times, "+inf", clock.ms, "WITHSCORES")
  for i = 1, #listed, 2 do
    if string.match(listed[i], "^[^/]*") == domain
      and string.match(redis.call("HGET", keys.workers, listed[i]), "^%d+ 1") then
      return redis.call("ZADD", keys.domains, listed[i + 1], domain)
    end
  end
  redis.call("ZREM", keys.domains, domain)
end

function workers.any_live()
  return redis.call("ZCOUNT", keys.worker_times, string.format("(%d", clock.ms), "+inf") > 0
end

-- For how long the profile has had a worker without a break, as of a heartbeat.
function workers.served_for()
  redis.call("HSETNX", keys.state, "served_since", string.format("%d", clock.ms))
  return clock.ms - redis.call("HGET", keys.state, "served_since")
end

function workers.remove(member)
  require("lib.baton").unlist(string.match(member, "^([^/]*)/(.*)"))
  redis.call("ZREM", keys.worker_times, member)
  redis.call("HDEL", keys.orders, member)
  redis.call("HDEL", keys.workers, member)
end

function workers.leave(domain, name)
  workers.remove(domain .. "/" .. name)
  recount(domain)
end

-- Returns the operator's orders for this worker as JSON, unless it has `obeyed` their serial number.
function workers.beat(domain, name, live_ms, accepting, slots, active, card, obeyed)
  local member = domain .. "/" .. name
  local before = redis.call("HGET", keys.workers, member)
  redis.call("HSET", keys.workers, member, string.format("%d %s %s %s %s", clock.ms, accepting, slots, active, card))
  if not workers.any_live() then
    redis.call("HSET", keys.state, "served_since", string.format("%d", clock.ms))
  end
  redis.call("ZADD", keys.worker_times, clock.ms + live_ms, member)
  -- One worker whose children cannot take jobs is remembered, so that the figures need not read every card.
  if string.find(card, '"trouble":', 1, true) then
    redis.call("HSET", keys.state, "troubled_worker", member)
  end
  if accepting == "1" then
    redis.call("HSET", keys.state, "worker_slots", slots)
    redis.call("ZADD", keys.domains, "GT", clock.ms + live_ms, domain)
  elseif before and string.match(before, "^%d+ 1") then
    recount(domain)
  end
  local orders = redis.call("HGET", keys.orders, member)
  if orders and cjson.decode(orders).serial == obeyed then
    redis.call("HDEL", keys.orders, member)
    return nil
  end
  return orders
end

function workers.expire(limit)
  local silent = require("lib.due")(keys.worker_times, clock.ms, limit)
  for _, member in ipairs(silent) do
    workers.remove(member)
  end
  if #silent > 0 then
    redis.call("ZREMRANGEBYSCORE", keys.domains, "-inf", clock.ms)
  end
  return #silent
end

return workers
