-- All that limits how many jobs may start: pause, budget, breaker, rate and memory.
local breaker = require("admission.lib.breaker")
local leases = require("leases.lib.leases")
local memory = require("outcomes.lib.memory")
local profile = require("core.profile")
local rate = require("admission.lib.rate")

local admission = {}

function admission.free_budget()
  return math.max(0, profile.budget - leases.usage())
end

-- How many slots of weight 1 may be taken now; and, if time alone holds them back, the ms until one may.
function admission.room()
  if profile.paused then
    return 0
  end
  local room = admission.free_budget()
  if profile.breaker then
    local state, wait = breaker.state()
    if state == "half-open" then
      room = math.min(room, 1)
    elseif state ~= "closed" then
      return 0, wait
    end
  end
  if profile.rate and room > 0 then
    local allowed, wait = rate.room()
    return math.min(room, allowed), wait
  end
  return room
end

-- The same for jobs, which unlike slot() holders leave results.
function admission.room_for_jobs()
  local room, wait = admission.room()
  return room > 0 and profile.result_growth and math.min(room, memory.room()) or room, wait
end

-- Leases a batch that there is room for. It takes and returns what leases.grant does.
function admission.grant(batch, worker, domain, state)
  local has_jobs = domain ~= "*"
  local granted, first_token = leases.grant(batch, worker, domain, state or has_jobs and "running" or "slot")
  if profile.rate then
    rate.spend(#batch.ids)
  end
  -- A slot() holder reports no outcome, so it cannot be the trial.
  if profile.breaker and has_jobs and breaker.state() == "half-open" then
    breaker.begin_trial(batch.ids[1], first_token)
  end
  return granted, first_token
end

return admission
