-- Reads where one job stands.
--
-- ARGV   job id
-- Reply  the time in ms, then one of
--          "ended", outcome (a success without its value)
--          "running", holder, history
--          "queued", entry, history
--          "missing"
-- Cost   O(size of the job)
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")
local readable = require("lib.readable")

local id = ARGV[1]

if profile.refusal() then
  return profile.refusal()
end

local outcome = readable(id)
if outcome then
  return { clock.ms, "ended", string.match(outcome, "^%d+ %d+ succeeded [^\n]*\n") or outcome }
end
local past = redis.call("HGET", keys.history, id)
local holder = redis.call("HGET", keys.holders, id)
if holder then
  return { clock.ms, "running", holder, past }
end
local record = redis.call("HGET", keys.jobs, id)
if record then
  return { clock.ms, "queued", string.match(record, "^[^\n]*"), past }
end
return { clock.ms, "missing" }
