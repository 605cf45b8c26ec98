-- Changes a profile's settings. They come in two layers, "declared" by code and set by an "operator",
-- and the result is written out flat, so that other scripts read one field a setting.
--
-- Args   role        "worker"     replaces the declared layer
--                    "producer"   writes it only if there is none
--                    "operator"   changes the named settings in its layer
--        settings    a JSON object of strings. "" stands for no value, such as no bound on the queue, and false resets
--                    an operator's setting.
-- Cost   O(settings)
local adaptive = require("admission.lib.adaptive")
local oversized = require("queue.lib.oversized")
local profile = require("core.profile")
local script = require("core.script")
local util = require("core.util")

local is_new = not profile.format and args.role ~= "operator"

local function flatten(declared, operator)
  local flat = {}
  for _, layer in ipairs({ declared, operator }) do
    for name, value in pairs(layer) do
      flat[name] = value ~= "" and value or nil
    end
  end
  return flat
end

local function store_settings()
  local stored, given = redis.call("HMGET", keys.state, "declared", "operator"), cjson.decode(args.settings)
  local declared, operator = cjson.decode(stored[1] or "{}"), cjson.decode(stored[2] or "{}")
  local before = flatten(declared, operator)
  if args.role == "operator" then
    for name, value in pairs(given) do
      operator[name] = value or nil
    end
  else
    declared = given
  end

  -- Settings that stay are never taken away in between, and the rest change in one command with their layers.
  local after = flatten(declared, operator)
  adaptive.configure(after, operator.budget)
  for name in pairs(before) do
    if not after[name] then
      redis.call("HDEL", keys.state, name)
    end
  end
  local fields = {
    "format", script.FORMAT, "declared", cjson.encode(declared),
    "operator", next(operator) and cjson.encode(operator) or "{}",
  }
  for name, value in pairs(after) do
    fields[#fields + 1], fields[#fields + 2] = name, value
  end
  -- See turns.unblock.
  if before.key_budget ~= after.key_budget or before.key_rate ~= after.key_rate then
    fields[#fields + 1], fields[#fields + 2] = "unblock_from", "-"
  end
  redis.call("HSET", keys.state, unpack(fields))
end

if is_new and util.has(keys.state, "deleting") then
  return redis.error_reply("FLEET_DELETING profile")
elseif is_new then
  profile.format = script.FORMAT
end
return script.run(function()
  if args.role == "producer" and not is_new then
    return
  end
  profile.begin()
  store_settings()
  if is_new then
    redis.call("HSET", keys.state, "declared_at", string.format("%d", profile.stamps(1)))
    profile.expect_maintenance(false)
  end
  if args.role == "worker" then
    redis.call("HSET", keys.state, "served", 1)
  end
  if not util.has(keys.state, "breaker") then
    redis.call("HDEL", keys.state, "breaker:until", "breaker:trial", "breaker:calls")
  end
  if not util.has(keys.state, "quotas") then
    redis.call("HDEL", keys.state, "quota_logs")
  end
  oversized.review()
  -- If Redis has lost its data, workers still run jobs that no longer count against the budget.
  profile.publish("wake", is_new and "renew" or "")
end)
