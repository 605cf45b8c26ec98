-- Reads the outcomes that callers wait for. It changes nothing, so it needs few keys and modules.
--
-- ARGV   the size of the largest outcome to send, or 0 for any; then job ids (500 at most)
-- Reply  for each id its outcome, 2 if that is too large, 1 if it has not ended, or 0 if there is no such
--        job. The list stops short once it has read 8 MiB, or holds eight times the largest size.
--        Or nil, if collect_and_end.lua has work to do for one of the jobs.
-- Cost   O(ids)
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end

local is_stopped = profile.result_growth or profile.breaker and redis.call("HEXISTS", keys.state, "breaker:until") == 1

return require("lib.collecting")(function(id)
  local deadline = redis.call("ZSCORE", keys.deadlines, id)
  return not (is_stopped or deadline and tonumber(deadline) <= clock.ms) and 0
end)
