-- Shares the budget between parties: the slot() holders ("*"), and the workers of one domain that know
-- the same tasks ("<domain>/<digest of the tasks>"). Without this, whoever holds the slots would refill
-- them in the very call that frees them. A party that was turned away is noted in `hungry` as
--   <waiting since> <valid until> <slots wanted>
-- and free slots go to whoever runs the fewest, and among those to whoever has waited longest.
local clock = require("lib.clock")
local keys = require("lib.keys")

local shares = {}

local hungry = {}
local stored = redis.call("HGETALL", keys.hungry)
for i = 1, #stored, 2 do
  local since, ends, wanted = string.match(stored[i + 1], "(%d+) (%d+) (%d+)")
  if tonumber(ends) > clock.ms then
    hungry[stored[i]] = { since = tonumber(since), ends = tonumber(ends), wanted = tonumber(wanted) }
  else
    redis.call("HDEL", keys.hungry, stored[i])
  end
end

local function running(party)
  local entries, domain = require("lib.entries"), string.match(party, "^[^/]*")
  if domain == "" then
    return redis.call("ZCARD", keys.leases) - entries.count(keys.seats, "domain/")
  end
  return entries.count(keys.seats, "domain/" .. domain .. "/")
end

function shares.has_rivals(party)
  local first = next(hungry)
  return first ~= nil and (first ~= party or next(hungry, first) ~= nil)
end

-- How many of `room` free slots this party may take, if it wants `wanted`.
function shares.allowance(party, room, wanted)
  if room == 0 or not shares.has_rivals(party) then
    return math.min(room, wanted)
  end
  local own = { name = party, since = hungry[party] and hungry[party].since or math.huge, wanted = wanted }
  local parties, promised = { own }, wanted
  for name, rival in pairs(hungry) do
    if name ~= party then
      parties[#parties + 1] = { name = name, since = rival.since, wanted = rival.wanted }
      promised = promised + rival.wanted
    end
  end
  if promised <= room then
    return wanted
  end
  for _, each in ipairs(parties) do
    each.running = running(each.name)
  end
  for _ = 1, room do
    local best
    for _, each in ipairs(parties) do
      if each.wanted > 0 and (not best or each.running < best.running
        or each.running == best.running and each.since < best.since) then
        best = each
      end
    end
    best.running, best.wanted = best.running + 1, best.wanted - 1
  end
  return wanted - own.wanted
end

-- Records a visit: the party took `taken` slots, would take `unmet` more, and has `waiting` jobs left.
-- What another of its workers asked for stays noted, less what was taken.
function shares.note(party, taken, unmet, waiting, valid_ms)
  local old = hungry[party]
  local wanted = math.min(waiting, math.max(unmet, old and old.wanted - taken or 0))
  if wanted > 0 then
    local since = old and taken == 0 and old.since or require("lib.profile").stamps(1)
    local ends = math.max(old and old.ends or 0, unmet > 0 and clock.ms + valid_ms or 0)
    hungry[party] = { since = since, ends = ends, wanted = wanted }
    redis.call("HSET", keys.hungry, party, string.format("%d %d %d", since, ends, wanted))
  elseif old then
    hungry[party] = nil
    redis.call("HDEL", keys.hungry, party)
  end
  -- Slots that were kept for this party, and that it no longer wants, are free for the others.
  if old and wanted < old.wanted - taken then
    require("lib.profile").stirred = true
  end
end

return shares
