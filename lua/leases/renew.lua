-- Extends leases, and notes their jobs' progress.
--
-- ARGV   an id, a token and the progress ("-" for none) for each lease (1,000 at most)
-- Reply  lease in ms, the tokens that no longer hold their lease, and those whose lease is spent
-- Cost   O(leases * log budget)
local leases = require("lib.leases")
local profile = require("lib.profile")

if profile.refusal() then
  return profile.refusal()
end
profile.begin_even_if_full()

local ids, tokens = {}, {}
for i = 1, #ARGV / 3 do
  ids[i], tokens[i] = ARGV[3 * i - 2], ARGV[3 * i - 1]
end

local held, lost, spent = {}, {}, {}
for i, holder in ipairs(leases.check(ids, tokens)) do
  if not holder then
    lost[#lost + 1] = tokens[i]
  else
    held[#held + 1] = ids[i]
    if leases.is_spent(holder) then
      spent[#spent + 1] = tokens[i]
    elseif ARGV[3 * i] ~= "-" then
      leases.mark(ids[i], holder, ARGV[3 * i])
    end
  end
end
leases.extend(held)
return profile.finish({ profile.lease, lost, spent })
