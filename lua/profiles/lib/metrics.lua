-- Names and values in turn: the whole state hash, then the profile's sizes and states.
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

local reply = redis.call("HGETALL", keys.state)

local function add(name, value)
  reply[#reply + 1] = name
  reply[#reply + 1] = value
end

local parked = redis.call("ZCARD", keys.parked)
add("in_flight", redis.call("ZCARD", keys.leases))
add("queued", redis.call("ZCARD", keys.queue) + parked)
add("unknown", parked)
add("delayed", redis.call("ZCARD", keys.delayed) + redis.call("ZCARD", keys.benched))
add("dead", redis.call("ZCARD", keys.dead))
add("workers", redis.call("ZCOUNT", keys.worker_times, "(" .. clock.ms, "+inf"))
add("holders", entries.count(keys.seats, "domain/*/"))
add("waiters", redis.call("ZCOUNT", keys.waiter_times, "(" .. clock.ms, "+inf"))
add("capped_keys", redis.call("ZCARD", keys.blocked))
add("stuck_keys", redis.call("ZCARD", keys.stuck))
add("stuck_names", table.concat(redis.call("ZRANGE", keys.stuck, 0, 4), " "))
add("breaker_state", profile.breaker and require("lib.breaker").state() or "")
add("rate_limited", profile.rate and require("lib.rate").room() == 0 and 1 or 0)
local troubled = redis.call("HGET", keys.state, "troubled_worker")
local is_live = troubled and tonumber(redis.call("ZSCORE", keys.worker_times, troubled) or 0) > clock.ms
add("troubled_card", is_live and string.match(redis.call("HGET", keys.workers, troubled) or "", "{.*") or "{}")
add("held_by_results", profile.result_growth and require("lib.results").is_holding() and 1 or 0)

-- Domains that have queued jobs and nobody to take them.
local unserved = {}
for domain in entries.domains(keys.queue, "") do
  if tonumber(redis.call("ZSCORE", keys.domains, domain) or 0) <= clock.ms then
    unserved[#unserved + 1] = domain .. "/"
  end
end
add("unserved", table.concat(unserved))
return reply
