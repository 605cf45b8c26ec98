-- Extends leases.
--
-- ARGV   an id and a token for each lease (1,000 at most)
-- Reply  lease in ms, and the tokens that no longer hold their lease
-- Cost   O(leases * log budget), in a constant number of commands
local leases = require("lib.leases")
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end

local ids, tokens = {}, {}
for i = 1, #ARGV / 2 do
  ids[i], tokens[i] = ARGV[2 * i - 1], ARGV[2 * i]
end

local held, lost = {}, {}
for i, holder in ipairs(leases.check(ids, tokens)) do
  if holder then
    held[#held + 1] = ids[i]
  else
    lost[#lost + 1] = tokens[i]
  end
end
if #held > 0 then
  profile.proceed_when_full()
  leases.extend(held)
end
return { profile.lease, lost }
