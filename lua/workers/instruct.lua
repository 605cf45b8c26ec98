-- Leaves orders for a worker, on top of any that it has not obeyed yet.
--
-- ARGV   domain, worker, a JSON object of orders
-- Reply  the orders' serial number, or nil if there is no such worker
-- Cost   O(1)
local keys = require("lib.keys")
local profile = require("lib.profile")

local member = ARGV[1] .. "/" .. ARGV[2]

if profile.refusal() then
  return profile.refusal()
end
if redis.call("HEXISTS", keys.workers, member) == 0 then
  return false
end
profile.begin_even_if_full()

local orders = cjson.decode(redis.call("HGET", keys.orders, member) or "{}")
for name, value in pairs(cjson.decode(ARGV[3])) do
  orders[name] = value
end
orders.serial = string.format("%d", profile.stamps(1))
redis.call("HSET", keys.orders, member, cjson.encode(orders))
profile.publish("wake", "orders " .. ARGV[2])
return profile.finish(orders.serial)
