-- Saves the state from which a running job goes on if it has to start again.
--
-- Args   sender, number   see dedup.lua
--        id, token
--        state            encoded, and 256 KiB at most
-- Reply  saved            set unless the job has ended, or the token no longer holds its lease
-- Cost   O(1)
local attempts = require("jobs.lib.attempts")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local script = require("core.script")

local SMALL = 4096

-- A job keeps its checkpoint while it waits, so a backlog of large ones could take Redis far past its limit. A full
-- Redis still takes those that let running jobs go on without needing much more.
local function admit()
  profile.begin(#args.state > math.max(SMALL, redis.call("HSTRLEN", keys.checkpoints, args.id)))
  return true
end

return script.once(function()
  local lease = leases.find(args.id)
  if not lease or lease.token ~= args.token or not lease.has_job then
    return "refused"
  end
  attempts.add(args.id, { has_checkpoint = true })
  redis.call("HSET", keys.checkpoints, args.id, args.state)
  return "saved"
end, function(summary)
  reply.saved = summary == "saved"
end, admit)
