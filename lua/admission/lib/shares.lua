-- Shares the budget between claimants: the slot() holders ("*"), and the workers of one domain that know
-- the same tasks ("<domain>/<digest of the tasks>"). Without this, whoever holds the slots would refill
-- them in the very call that frees them. A claimant that was turned away is noted in `demand` as
--   <waiting since> <valid until> <slots wanted>
-- and free slots go to whoever runs the fewest jobs, and among those to whoever has waited longest.
local clock = require("core.clock")
local leases = require("leases.lib.leases")
local profile = require("core.profile")

local shares = {}

local demand = {}
local stored = redis.call("HGETALL", keys.demand)
for i = 1, #stored, 2 do
  local since, ends, wanted = string.match(stored[i + 1], "(%d+) (%d+) (%d+)")
  if tonumber(ends) > clock.ms then
    demand[stored[i]] = { since = tonumber(since), ends = tonumber(ends), wanted = tonumber(wanted) }
  else
    redis.call("HDEL", keys.demand, stored[i])
  end
end

function shares.has_rivals(claimant)
  local first = next(demand)
  return first ~= nil and (first ~= claimant or next(demand, first) ~= nil)
end

-- How many of `room` free slots this claimant may take, if it wants `wanted`.
function shares.allowance(claimant, room, wanted)
  if room == 0 or not shares.has_rivals(claimant) then
    return math.min(room, wanted)
  end
  local own = { name = claimant, since = demand[claimant] and demand[claimant].since or math.huge, wanted = wanted }
  local claimants, promised = { own }, wanted
  for name, rival in pairs(demand) do
    if name ~= claimant then
      claimants[#claimants + 1] = { name = name, since = rival.since, wanted = rival.wanted }
      promised = promised + rival.wanted
    end
  end
  if promised <= room then
    return wanted
  end
  for _, each in ipairs(claimants) do
    each.running = leases.count_in(string.match(each.name, "^[^/]*"))
  end
  for _ = 1, room do
    local best
    for _, each in ipairs(claimants) do
      if each.wanted > 0 and (not best or each.running < best.running
        or each.running == best.running and each.since < best.since) then
        best = each
      end
    end
    best.running, best.wanted = best.running + 1, best.wanted - 1
  end
  return wanted - own.wanted
end

-- Records a request: the claimant took `taken` slots, would take `unmet` more, and has `waiting` jobs left.
-- What another of its workers asked for stays noted, less what was taken.
function shares.note(claimant, taken, unmet, waiting, valid_ms)
  local old = demand[claimant]
  local wanted = math.min(waiting, math.max(unmet, old and old.wanted - taken or 0))
  if wanted > 0 then
    local since = old and taken == 0 and old.since or profile.stamps(1)
    local ends = math.max(old and old.ends or 0, unmet > 0 and clock.ms + valid_ms or 0)
    demand[claimant] = { since = since, ends = ends, wanted = wanted }
    redis.call("HSET", keys.demand, claimant, string.format("%d %d %d", since, ends, wanted))
  elseif old then
    demand[claimant] = nil
    redis.call("HDEL", keys.demand, claimant)
  end
  -- Slots that were kept for this claimant, and that it no longer wants, are free for the others.
  if old and wanted < old.wanted - taken then
    profile.wake_needed = true
  end
end

return shares
