-- Saves the state from which a running job goes on if it has to start again.
--
-- Args   sender, number   see dedup.lua
--        id, token
--        state            encoded, and 256 KiB at most
-- Reply  saved            set unless the job has ended, or the token no longer holds its lease
-- Cost   O(1)
local attempts = require("jobs.lib.attempts")
local leases = require("leases.lib.leases")
local script = require("core.script")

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
end)
