-- A job's outcome, or nil if it has none or its time is up. Sweeping may lag behind that time.
local clock = require("lib.clock")
local keys = require("lib.keys")

return function(id)
  local outcome = redis.call("HGET", keys.outcomes, id)
  if outcome then
    local ends = tonumber(string.match(outcome, "^%d+ (%d+)"))
    if ends == 0 or ends > clock.ms then
      return outcome
    end
  end
end
