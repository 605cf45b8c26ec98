-- Changes a profile's settings. They come in two layers, "declared" by code and set by an "operator",
-- and the result is written out flat, so that other scripts read one field a setting.
--
-- ARGV   who asks, and a JSON object of strings
--          "worker"    replaces the declared layer
--          "producer"  writes it only if there is none
--          "operator"  changes the named settings in its layer; false resets one
--        "" stands for no value, such as no bound on the queue
--        Then, from a worker, its schedules (see lib/schedules.lua)
-- Reply  OK
-- Cost   O(settings)
local keys = require("lib.keys")
local profile = require("lib.profile")

local role, given = ARGV[1], cjson.decode(ARGV[2])

if (profile.format or role == "operator") and profile.refusal() then
  return profile.refusal()
end
if role == "producer" and profile.format then
  return redis.status_reply("OK")
end
profile.begin_even_if_full()

local stored = redis.call("HMGET", keys.state, "declared", "operator")
local declared, operator = cjson.decode(stored[1] or "{}"), cjson.decode(stored[2] or "{}")

local function flatten()
  local flat = {}
  for _, layer in ipairs({ declared, operator }) do
    for name, value in pairs(layer) do
      flat[name] = value ~= "" and value or nil
    end
  end
  return flat
end

local before = flatten()

if role == "operator" then
  for name, value in pairs(given) do
    operator[name] = value or nil
  end
else
  declared = given
end

-- Settings that stay are never taken away in between, and the rest change in one command with their layers.
local after = flatten()
for name in pairs(before) do
  if not after[name] then
    redis.call("HDEL", keys.state, name)
  end
end
local fields = {
  "format", profile.FORMAT, "declared", cjson.encode(declared),
  "operator", next(operator) and cjson.encode(operator) or "{}",
}
for name, value in pairs(after) do
  fields[#fields + 1] = name
  fields[#fields + 1] = value
end
redis.call("HSET", keys.state, unpack(fields))

if not profile.format then
  redis.call("HSET", keys.state, "declared_at", string.format("%d", profile.stamps(1)))
  profile.expect_upkeep(profile.UPKEEP_MS)
end
if role == "worker" then
  redis.call("HSET", keys.state, "served", 1)
  for i = 3, #ARGV do
    require("lib.schedules").declare(ARGV[i])
  end
end
-- Keys that were at the old cap are looked at again, a step at a time, by tend.lua.
if tonumber(redis.call("HGET", keys.state, "key_budget") or "") ~= profile.key_budget then
  redis.call("HSET", keys.state, "unblock_from", "-")
end
if redis.call("HEXISTS", keys.state, "breaker") == 0 then
  redis.call("HDEL", keys.state, "breaker:until", "breaker:trial", "breaker:calls")
end
-- If Redis has lost its data, workers still run jobs that no longer count against the budget.
profile.publish("wake", profile.format and "" or "renew")
return profile.finish(redis.status_reply("OK"))
