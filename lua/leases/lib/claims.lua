-- What a worker needs to run the jobs that it was granted: the time in ms, the token of the breaker's
-- trial or "", and three lists: holders, records and histories (empty if no job has one).
--
-- Large records are left out, as nil. The worker fetches each while it renews the lease, so that a slow link holds up
-- neither the lease nor other jobs.
local clock = require("lib.clock")
local keys = require("lib.keys")
local leases = require("lib.leases")
local profile = require("lib.profile")

local handover = {}

local function small_records(ids, holders, room)
  local records = {}
  for i, id in ipairs(ids) do
    local kib = tonumber((select(3, require("lib.entries").read(leases.entry(holders[i])))))
    records[i] = kib <= room and redis.call("HGET", keys.jobs, id)
    room = records[i] and room - kib or room
  end
  return records
end

-- It carries `most_kib` of payloads at most. `kib` is the size of them all, if that is known.
function handover.of(ids, holders, most_kib, kib)
  if #ids == 0 then
    return { clock.ms, "", {}, {}, {} }
  end
  local token = profile.breaker and leases.read(holders[1])
  return {
    clock.ms, token and require("lib.breaker").is_trial(token) and token or "", holders,
    kib and kib <= most_kib and redis.call("HMGET", keys.jobs, unpack(ids)) or small_records(ids, holders, most_kib),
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
  return handover.of(held, holders, 0)
end

return handover
