-- Reads where one job stands, once a deadline that has passed has taken effect.
--
-- ARGV   job id
-- Reply  the time in ms, then one of
--          "ended", outcome (a success without its value)
--          "running", holder, history
--          "queued" or "delayed", entry, history
--          "missing"
-- Cost   O(size of the job)
local clock = require("lib.clock")
local endings = require("lib.endings")
local keys = require("lib.keys")
local profile = require("lib.profile")

local id = ARGV[1]

if profile.refusal() then
  return profile.refusal()
end

endings.expire_if_due(id)
profile.wake_if_stirred()
profile.finish()
local outcome = require("lib.readable")(id)
if outcome then
  return { clock.ms, "ended", string.match(outcome, "^%d+ %d+ succeeded [^\n]*\n") or outcome }
end
local entry, holder = endings.find(id)
if not entry then
  return { clock.ms, "missing" }
end
local delayed = redis.call("ZSCORE", keys.delayed, entry) or redis.call("ZSCORE", keys.benched, entry)
local state = holder and "running" or delayed and "delayed" or "queued"
return { clock.ms, state, holder or entry, redis.call("HGET", keys.history, id) }
