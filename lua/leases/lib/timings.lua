-- The histograms of how long jobs waited and ran, to which whoever settles jobs adds.
local timings = {}

-- Takes fields of the hash and what to add to each, joined by spaces.
function timings.add(text)
  for field, amount in string.gmatch(text, "(%S+) (%d+)") do
    redis.call("HINCRBY", keys.timings, field, amount)
  end
end

return timings
