-- Gives up a slot that acquire.lua granted, or the wait for it. An id is used for one lease only, so it
-- fences as a token does, and serves too when the grant's reply was lost.
--
-- ARGV   sender, request number, the lease's id
-- Reply  1 if the slot was still held, else 0
-- Cost   O(log budget)
local keys = require("lib.keys")
local leases = require("lib.leases")
local line = require("lib.line")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number, id = ARGV[1], ARGV[2], ARGV[3]

if profile.refusal() then
  return profile.refusal()
end
local memo = receipts.find(sender, number)
if memo then
  return tonumber(memo) or 0
end
profile.begin_even_if_full()

local holder = redis.call("HGET", keys.holders, id)
if holder then
  leases.leave_seats(id, holder)
  leases.drop({ id })
end
if line.leave(id) then
  require("lib.shares").note("*", 0, 0, line.length(), 0)
end
if redis.call("EXISTS", keys.queue, keys.parked, keys.waiters) > 0 then
  profile.publish("wake", "")
end
receipts.file(sender, number, holder and 1 or 0)
return profile.finish(holder and 1 or 0)
