-- Deletes a profile that nothing uses any more, by taking the format out of its state. From then on every script finds
-- it undeclared, and configure.lua lets nobody declare it before delete_keys.lua has emptied its keys.
--
-- Args   declared_at   of the profile to delete, so that a late copy spares a new one; or "" to ask only
-- Reply  declared_at
--        workers       how many are live
--        leases        how many have not run out
--        has_jobs      set if any is unfinished or has a lease, or if a repair may yet find one
--        outbox        the profiles that there are messages for, joined by spaces
--        is_deleted    set if this call did that, which needs no worker, lease, unfinished job or message
-- Cost   O(log leases)
local clock = require("core.clock")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local script = require("core.script")

return script.read(function()
  local later = string.format("(%d", clock.ms)
  reply.declared_at = redis.call("HGET", keys.state, "declared_at") or "0"
  reply.workers = redis.call("ZCOUNT", keys.worker_times, later, "+inf")
  reply.leases = redis.call("ZCOUNT", keys.leases, later, "+inf") + redis.call("ZCOUNT", keys.reserved, later, "+inf")
  reply.has_jobs = redis.call("EXISTS", keys.queue, keys.delayed, keys.failed_trials, keys.oversized, keys.unknown,
    keys.pending, keys.flows, keys.lease_records, keys.step_restarts) > 0 or profile.repair ~= false
  reply.outbox = outbox.receivers()
  if args.declared_at == reply.declared_at and reply.workers + reply.leases == 0 and not reply.has_jobs
    and not reply.outbox then
    -- A full Redis lets a script go on once it has made a write that cannot grow memory.
    redis.call("HDEL", keys.state, "")
    redis.call("HSET", keys.state, "deleting", 1)
    redis.call("HDEL", keys.state, "format")
    profile.publish("endings", "")
    reply.is_deleted = true
  end
end)
