-- What a worker needs to run the jobs that it was granted: the time in ms, the token of the breaker's
-- trial or "", and three lists: holders, records and histories (empty if no job has one).
local clock = require("lib.clock")
local keys = require("lib.keys")
local leases = require("lib.leases")
local profile = require("lib.profile")

local handover = {}

function handover.of(ids, holders)
  if #ids == 0 then
    return { clock.ms, "", {}, {}, {} }
  end
  local token = profile.breaker and leases.read(holders[1])
  return {
    clock.ms, token and require("lib.breaker").is_trial(token) and token or "", holders,
    redis.call("HMGET", keys.jobs, unpack(ids)),
    redis.call("EXISTS", keys.history) == 1 and redis.call("HMGET", keys.history, unpack(ids)) or {},
  }
end

-- The first reply was lost, so these jobs are leased to a worker that never heard of them.
function handover.again(ids, first_token)
  local tokens, held, holders = {}, {}, {}
  for i = 1, #ids do
    tokens[i] = string.format("%d", first_token + i - 1)
  end
  for i, holder in ipairs(leases.check(ids, tokens)) do
    if holder then
      held[#held + 1], holders[#holders + 1] = ids[i], holder
    end
  end
  leases.extend(held)
  return handover.of(held, holders)
end

return handover
