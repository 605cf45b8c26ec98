-- Reads the outcomes that callers wait for.
--
-- ARGV   job ids (500 at most)
-- Reply  for each id its outcome, 1 if it has not ended, or 0 if there is no such job. The list stops
--        short once it holds 8 MiB.
-- Cost   O(ids)
local keys = require("lib.keys")
local profile = require("lib.profile")
local readable = require("lib.readable")

local MAX_BYTES = 8388608

if profile.refusal() then
  return profile.refusal()
end

local reply, bytes = {}, 0
for i, id in ipairs(ARGV) do
  local outcome = readable(id)
  reply[i] = outcome or redis.call("HEXISTS", keys.jobs, id)
  bytes = bytes + (outcome and #outcome or 0)
  if bytes > MAX_BYTES then
    break
  end
end
return reply
