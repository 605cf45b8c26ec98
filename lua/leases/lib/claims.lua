-- Tells a worker what it needs to run the jobs that it was granted.
--
-- Reply  now_ms
--        leases         the record of each lease
--        records        the record of each job, or nil where that would make the reply large. The worker reads those
--                       with a plain command, and renews their leases meanwhile if its connection is slow.
--        attempts       the attempts of each job, or nil if no job has any
--        trial_token    that of the breaker's trial, if it is among them
local breaker = require("admission.lib.breaker")
local clock = require("core.clock")
local leases = require("leases.lib.leases")
local profile = require("core.profile")

local claims = {}

local function small_records(ids, bytes)
  local found = {}
  for i, id in ipairs(ids) do
    local size = redis.call("HSTRLEN", keys.jobs, id)
    found[i] = size <= bytes and redis.call("HGET", keys.jobs, id)
    bytes = found[i] and bytes - size or bytes
  end
  return found
end

-- It carries about `most_kib` of records at most. `kib` is the size of them all, if that is known.
function claims.reply_with(ids, granted, most_kib, kib)
  reply.now_ms, reply.leases = clock.ms, granted
  if #ids == 0 then
    return
  end
  local token = profile.breaker and string.match(granted[1], "^%d+")
  reply.trial_token = token and breaker.is_trial(token) and token
  reply.records = kib and kib <= most_kib and redis.call("HMGET", keys.jobs, unpack(ids))
    or small_records(ids, most_kib * 1024)
  reply.attempts = redis.call("EXISTS", keys.attempts) == 1 and redis.call("HMGET", keys.attempts, unpack(ids))
end

-- For jobs whose first reply may have been lost, so that they are leased to a worker that never heard of them.
function claims.reply_again(ids, first_token)
  local tokens, held, granted = {}, {}, {}
  for i = 1, #ids do
    tokens[i] = string.format("%d", first_token + i - 1)
  end
  for i, record in ipairs(leases.check(ids, tokens)) do
    if record then
      held[#held + 1], granted[#granted + 1] = ids[i], record
    end
  end
  leases.extend(held)
  claims.reply_with(held, granted, 0)
end

return claims
