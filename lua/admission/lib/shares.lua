-- Shares the budget between claimants: the slot() holders ("*"), and the workers of one domain that know the same tasks
-- ("<domain>/<digest of the tasks>", and "/batches" if any is a batch task). Without this, whoever holds the slots
-- would refill them in the very call that frees them. A claimant that was turned away is noted in `demand` as
--   <waiting since> <valid until> <slots wanted>[ <resources>[ blocked]]
-- and free slots go to whoever has the fewest, and among those to whoever has waited longest. The resources are
-- those of its next job if that is `blocked`, which means that there was no room for it; else those of its last.
local batch_slots = require("leases.lib.batch_slots")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local profile = require("core.profile")

-- A job that has been blocked for this long goes first, however many jobs its claimant runs.
local OVERDUE_US = 1000000

local shares = {}

local demand = {}
local stored = redis.call("HGETALL", keys.demand)
for i = 1, #stored, 2 do
  local since, ends, wanted, resources, blocked = string.match(stored[i + 1], "(%d+) (%d+) (%d+) ?(%S*) ?(%S*)")
  if tonumber(ends) > clock.ms then
    demand[stored[i]] = {
      since = since + 0, ends = ends + 0, wanted = wanted + 0, resources = resources, is_blocked = blocked ~= "",
    }
  else
    redis.call("HDEL", keys.demand, stored[i])
  end
end

function shares.has_rivals(claimant)
  local first = next(demand)
  return first ~= nil and (first ~= claimant or next(demand, first) ~= nil)
end

-- Whether callers of slot() have been turned away.
function shares.has_waiters()
  return demand["*"] ~= nil
end

-- The weight of the claimant's next job, if that is blocked.
function shares.blocked_weight(claimant)
  local own = demand[claimant]
  return own and own.is_blocked and entries.weight_in(own.resources) or nil
end

-- The resources of the blocked jobs whose claimants have waited longer than this one.
function shares.blocked_ahead_of(claimant)
  local list, since = {}, demand[claimant] and demand[claimant].since or math.huge
  for _, rival in pairs(demand) do
    list[#list + 1] = rival.is_blocked and rival.since < since and rival.resources or nil
  end
  return list
end

local function contender(name, noted, wanted)
  return {
    name = name, wanted = wanted, since = noted and noted.since or math.huge,
    weight = noted and entries.weight_in(noted.resources) or 1,
    is_overdue = noted and noted.is_blocked and noted.since < clock.us - OVERDUE_US,
  }
end

-- Leases are counted only by domain, so all the claimants of one must get the same figure. Otherwise the one with the
-- lightest jobs would always seem to run the least.
local function estimate_running(claimants)
  local weights, has_batches = {}, false
  for _, each in ipairs(claimants) do
    each.domain = string.match(each.name, "^[^/]*")
    weights[each.domain] = math.max(each.weight, weights[each.domain] or 1)
    has_batches = has_batches or string.find(each.name, "/batches", 1, true)
  end
  for _, each in ipairs(claimants) do
    local count = leases.count_in(each.domain) - (has_batches and batch_slots.extra_leases(each.domain) or 0)
    each.running = count * weights[each.domain]
  end
end

local function next_to_serve(claimants)
  local best, least
  for _, each in ipairs(claimants) do
    local running = each.is_overdue and -1 or each.running
    if each.wanted > 0 and (not best or running < least or running == least and each.since < best.since) then
      best, least = each, running
    end
  end
  return best
end

-- How many of `room` starts this claimant may take if it wants `wanted`, and how much of the `free` budget.
function shares.allowance(claimant, room, wanted, free)
  if room == 0 or not shares.has_rivals(claimant) then
    return math.min(room, wanted), free
  end
  local own = contender(claimant, demand[claimant], wanted)
  local claimants, starts, weight = { own }, 0, 0
  for name, rival in pairs(demand) do
    if name ~= claimant then
      local each = contender(name, rival, rival.wanted)
      claimants[#claimants + 1], starts, weight = each, starts + each.wanted, weight + each.wanted * each.weight
    end
  end
  if starts + wanted <= room and weight + wanted * own.weight <= free then
    return wanted, free - weight
  end
  estimate_running(claimants)
  -- A job that does not fit keeps all that is left.
  local left, kept = free, 0
  for _ = 1, room do
    local best = left > 0 and next_to_serve(claimants)
    if not best then
      break
    end
    local share = math.min(left, best.weight)
    best.running, best.wanted, best.is_overdue = best.running + best.weight, best.wanted - 1, false
    left, kept = left - share, kept + (best == own and 0 or share)
  end
  return wanted - own.wanted, free - kept
end

-- Records a request: the claimant took `taken` slots, would take `unmet` more, and has `waiting` jobs left. `claim` is
-- as resources.take leaves it. What another of its workers asked for stays noted, less what was taken. Returns
-- whether it should ask again at once, since its share was worked out for a lighter job.
function shares.note(claimant, taken, unmet, waiting, valid_ms, claim)
  local old = demand[claimant]
  local wanted = math.min(waiting, math.max(unmet, old and old.wanted - taken or 0))
  local new = old and taken == 0 and { resources = old.resources, is_blocked = old.is_blocked } or { resources = "" }
  if claim.blocked or claim.resources then
    new.resources, new.is_blocked = claim.blocked == "" and "+1" or claim.blocked or claim.resources, claim.blocked
  end
  if wanted > 0 then
    new.since = old and taken == 0 and old.since or profile.stamps(1)
    new.ends, new.wanted = math.max(old and old.ends or 0, unmet > 0 and clock.ms + valid_ms or 0), wanted
    demand[claimant] = new
    local text = new.resources ~= "" and " " .. new.resources .. (new.is_blocked and " blocked" or "") or ""
    redis.call("HSET", keys.demand, claimant, string.format("%d %d %d%s", new.since, new.ends, wanted, text))
  elseif old then
    demand[claimant] = nil
    redis.call("HDEL", keys.demand, claimant)
  end
  -- What was kept for this claimant, and that it no longer wants, is free for the others. And whoever stopped at a job
  -- that was blocked can go on.
  if old and (wanted < old.wanted - taken or old.is_blocked and not (wanted > 0 and new.is_blocked)) then
    profile.wake_needed = true
  end
  return wanted > 0 and claim.blocked and shares.has_rivals(claimant)
    and entries.weight_in(new.resources) > entries.weight_in(old and old.resources or "")
end

return shares
