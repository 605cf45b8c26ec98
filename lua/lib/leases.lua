-- A lease is one slot of the budget. Its holder is written "<token> <started at> <worker> <entry>".
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

local leases = {}

function leases.count()
  return redis.call("ZCARD", keys.leases)
end

function leases.room()
  return profile.paused and 0 or math.max(0, profile.budget - leases.count())
end

function leases.entry(holder)
  return string.match(holder, "^%d+ %d+ %S+ (.*)")
end

-- For each id, its holder if the token beside it is the current one, else false. The clock plays no
-- part: a lease that has run out stands until it is recovered.
function leases.check(ids, tokens)
  local holders = redis.call("HMGET", keys.holders, unpack(ids))
  for i, token in ipairs(tokens) do
    holders[i] = holders[i] and string.sub(holders[i], 1, #token) == token and holders[i]
  end
  return holders
end

-- Never shortens a lease: its worker may not have heard that the setting was lowered.
function leases.extend(ids)
  local members, ends = {}, string.format("%d", clock.ms + profile.lease)
  for i, id in ipairs(ids) do
    members[2 * i - 1], members[2 * i] = ends, id
  end
  redis.call("ZADD", keys.leases, "GT", unpack(members))
end

-- Returns the holders, and the first of their consecutive tokens.
function leases.grant(ids, entries, worker)
  local first = profile.stamps(#ids)
  local middle = string.format(" %d %s ", clock.ms, worker)
  local holders, fields = {}, {}
  for i, id in ipairs(ids) do
    holders[i] = string.format("%d", first + i - 1) .. middle .. entries[i]
    fields[2 * i - 1], fields[2 * i] = id, holders[i]
  end
  redis.call("HSET", keys.holders, unpack(fields))
  leases.extend(ids)
  return holders, first
end

function leases.drop(ids)
  redis.call("ZREM", keys.leases, unpack(ids))
  redis.call("HDEL", keys.holders, unpack(ids))
end

return leases
