-- All that limits how many jobs may start: pause, budget, breaker, rate and memory.
local leases = require("lib.leases")
local profile = require("lib.profile")

local gate = {}

-- How many may start now; and, if time alone holds them back, the ms until one may.
function gate.room()
  if profile.paused then
    return 0
  end
  local room = math.max(0, profile.budget - leases.count())
  if profile.breaker then
    local state, wait = require("lib.breaker").state()
    if state == "half-open" then
      room = math.min(room, 1)
    elseif state ~= "closed" then
      return 0, wait
    end
  end
  if profile.rate and room > 0 then
    local allowed, wait = require("lib.rate").room()
    return math.min(room, allowed), wait
  end
  return room
end

-- The same for jobs, which unlike slot() holders leave results.
function gate.room_for_jobs()
  local room, wait = gate.room()
  return room > 0 and profile.result_growth and math.min(room, require("lib.results").room()) or room, wait
end

-- Leases jobs that gate.room() has allowed. Returns as leases.grant does.
function gate.pass(ids, entries, worker, domain, mark)
  local holders, first = leases.grant(ids, entries, worker, domain, mark)
  if profile.rate then
    require("lib.rate").spend(#ids)
  end
  -- A slot() holder reports no outcome, so it cannot be the trial.
  if profile.breaker and not mark and require("lib.breaker").state() == "half-open" then
    require("lib.breaker").begin_trial(ids[1], first)
  end
  return holders, first
end

return gate
