-- Takes one slot for code that is no job, or keeps its place in the line for one. The lease is spent
-- from the start, and in the domain "*".
--
-- ARGV   sender, request number, an id for the lease, the holder's name, and the ms within which it
--        will ask again (0 if it will not wait)
-- Reply  the token or nil, lease in ms, and the ms after which to ask again or -1
-- Cost   O(log waiters)
local clock = require("lib.clock")
local entries = require("lib.entries")
local gate = require("lib.gate")
local keys = require("lib.keys")
local leases = require("lib.leases")
local line = require("lib.line")
local profile = require("lib.profile")
local receipts = require("lib.receipts")
local recovery = require("lib.recovery")

local sender, number, id, name, returns_in = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

if profile.refusal() then
  return profile.refusal()
end
-- A repeat finds its lease by the id. Only a stray copy, which may follow the release, is turned away.
if receipts.find(sender, number) == "" then
  return { false, profile.lease, -1 }
end
profile.begin_even_if_full()
receipts.file(sender, number, "asked")

local holder = redis.call("HGET", keys.holders, id)
if holder then
  leases.extend({ id })
  return profile.finish({ (leases.read(holder)), profile.lease, -1 })
end

-- There may be no worker to do it.
recovery.step(200)
line.drop_silent()
line.join(id, returns_in)

local shares = require("lib.shares")
local room, wait = gate.room()
local token
if line.place(id) < shares.allowance("*", room, math.min(line.length(), 1000)) then
  local entry = entries.make(entries.prefix("*", "", 0), clock.us, id, "slot", 0, "")
  token = string.format("%d", select(2, gate.pass({ id }, { entry }, name, "*", "!")))
end
if token or returns_in == 0 then
  line.leave(id)
end
local waiting = line.length()
shares.note("*", token and 1 or 0, returns_in > 0 and waiting or 0, waiting, returns_in)
-- The next in line may fit too, or has a timer to set for the rate.
profile.stirred = profile.stirred or token and (waiting > 0 or shares.has_rivals("*"))
  and leases.count() < profile.budget
profile.wake_if_stirred()

-- A waiter that stayed away for half a lease could be taken for an outage; see lib/grace.lua.
local recovery_in = recovery.next_in()
local ask_again_in = wait or recovery_in and math.min(recovery_in, math.floor(profile.lease / 4)) or -1
return profile.finish({ token or false, profile.lease, ask_again_in })
