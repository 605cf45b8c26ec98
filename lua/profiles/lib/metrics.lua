-- A profile's settings, totals, sizes and states.
local breaker = require("admission.lib.breaker")
local clock = require("core.clock")
local leases = require("leases.lib.leases")
local limit_metrics = require("profiles.lib.limit_metrics")
local memory = require("outcomes.lib.memory")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local rate = require("admission.lib.rate")
local util = require("core.util")
local wait_metrics = require("profiles.lib.wait_metrics")

local metrics = {}

-- Domains that have queued jobs and nobody to take them, each followed by a "/".
local function unserved()
  local found = {}
  for domain in util.domains(keys.queue, "") do
    if tonumber(redis.call("ZSCORE", keys.domains, domain) or 0) <= clock.ms then
      found[#found + 1] = domain .. "/"
    end
  end
  return table.concat(found)
end

local function troubled_details()
  local troubled = redis.call("HGET", keys.state, "troubled_worker")
  local is_live = troubled and tonumber(redis.call("ZSCORE", keys.worker_times, troubled) or 0) > clock.ms
  return is_live and string.match(redis.call("HGET", keys.workers, troubled) or "", "{.*") or "{}"
end

-- For how many ms the oldest message of the outbox has waited, and for which profile.
local function oldest_message()
  local oldest, receiver = clock.us, ""
  for _, each in ipairs(redis.call("EXISTS", keys.outbox) == 1 and util.words(outbox.receivers()) or {}) do
    local stamp = tonumber(outbox.stamp_of(outbox.first(each, 1)[1]), 16)
    if stamp < oldest then
      oldest, receiver = stamp, each
    end
  end
  return string.format("%d %s", math.floor((clock.us - oldest) / 1000), receiver)
end

-- Names and values in turn: the whole state hash, and then the rest.
function metrics.read()
  local list, set_aside = redis.call("HGETALL", keys.state), redis.call("ZCARD", keys.unknown)
  local more = limit_metrics.read()
  for _, part in ipairs({ more, wait_metrics.read() }) do
    for name, value in pairs(part) do
      list[#list + 1], list[#list + 2] = name, value
    end
  end
  for name, value in pairs({
    in_flight = leases.usage(),
    running_jobs = redis.call("ZCARD", keys.leases) - leases.count_in("*"),
    queued = redis.call("ZCARD", keys.queue) + redis.call("ZCARD", keys.reserved) + set_aside + more.oversized,
    unknown = set_aside,
    delayed = redis.call("ZCARD", keys.delayed) + redis.call("ZCARD", keys.failed_trials),
    pending = redis.call("ZCARD", keys.pending),
    flows = redis.call("ZCARD", keys.flows),
    outbox = redis.call("ZCARD", keys.outbox),
    oldest_message = oldest_message(),
    dead = redis.call("ZCARD", keys.dead),
    workers = redis.call("ZCOUNT", keys.worker_times, "(" .. clock.ms, "+inf"),
    holders = limit_metrics.held_weight(),
    waiters = redis.call("ZCOUNT", keys.waiter_times, "(" .. clock.ms, "+inf"),
    stuck_keys = redis.call("ZCARD", keys.stuck),
    stuck_names = table.concat(redis.call("ZRANGE", keys.stuck, 0, 4), " "),
    breaker_state = profile.breaker and breaker.state() or "",
    rate_limited = profile.rate and rate.room() == 0 and 1 or 0,
    near_rate = profile.rate and rate.is_nearly_reached() and 1 or 0,
    held_by_results = profile.result_growth and memory.is_holding() and 1 or 0,
    troubled_details = troubled_details(),
    unserved = unserved(),
  }) do
    list[#list + 1], list[#list + 2] = name, value
  end
  return list
end

return metrics
