-- Takes one slot for code that is no job, or keeps its place among those who wait for one.
--
-- Args   sender, number   see dedup.lua
--        id               for the lease. If that is granted already, it is renewed.
--        holder           the name of the process
--        returns_in_ms    within which it will ask again, or 0 if it will not wait
-- Reply  token            set if it has the slot
--        lease_ms
--        ask_again_ms     when time alone may free a slot
-- Cost   O(log waiters)
local admission = require("admission.lib.admission")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local recovery = require("leases.lib.recovery")
local script = require("core.script")
local shares = require("admission.lib.shares")
local util = require("core.util")
local waiters = require("leases.lib.waiters")

local id, returns_in = args.id, tonumber(args.returns_in_ms)

-- Returns the ms after which to ask again, or "".
local function ask()
  if util.has(keys.lease_records, id) then
    return ""
  end
  -- There may be no worker to do it.
  recovery.step(200)
  local place, others = waiters.find(id)

  local room, wait = admission.room()
  local is_granted = (place or others) < shares.allowance("*", room, math.min(others + 1, 1000))
  if is_granted then
    local entry = entries.make(entries.prefix("*", "", 0), clock.us, id, "slot", 0, "")
    admission.grant({ ids = { id }, entries = { entry }, not_plain = { true } }, args.holder, "*")
  end
  local waiting = others
  if not is_granted and returns_in > 0 then
    waiters.join(id, returns_in)
    waiting = others + 1
  elseif place then
    waiters.leave(id)
  end
  shares.note("*", is_granted and 1 or 0, returns_in > 0 and waiting or 0, waiting, returns_in)
  -- The next waiter may fit too, or has a timer to set for the rate.
  profile.wake_needed = profile.wake_needed
    or is_granted and (waiting > 0 or shares.has_rivals("*")) and admission.free_budget() > 0
  if is_granted then
    return ""
  end
  -- A waiter that stayed away for half a lease could be taken for an outage; see grace.lua.
  local recovery_in = recovery.next_in()
  wait = wait or recovery_in and math.min(recovery_in, math.floor(profile.lease / 4))
  return wait and string.format("%d", wait) or ""
end

return script.once(ask, function(wait)
  local record = redis.call("HGET", keys.lease_records, id)
  if record then
    leases.extend({ id })
  end
  reply.token = record and string.match(record, "^%d+")
  reply.lease_ms, reply.ask_again_ms = profile.lease, tonumber(wait) or false
end)
