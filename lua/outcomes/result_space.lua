-- Tells a worker which of the results that it has kept back for lack of memory it may send now.
--
-- ARGV   an id, a token and the result's size for each of those jobs (1,000 at most)
-- Reply  the bytes that there is room for, or -1 for any; and the tokens of the jobs that must not wait
-- Cost   O(jobs * log budget)
local leases = require("lib.leases")
local profile = require("lib.profile")
local results = require("lib.results")
local wanted = require("lib.wanted")

if profile.refusal() then
  return profile.refusal()
end
profile.begin_even_if_full()
results.review()

local ids, tokens, urgent = {}, {}, {}
for i = 1, #ARGV / 3 do
  ids[i], tokens[i] = ARGV[3 * i - 2], ARGV[3 * i - 1]
end
for i, holder in ipairs(leases.check(ids, tokens)) do
  if not holder or leases.is_spent(holder) or wanted.has(ids[i]) or results.growth_by(ids[i], ARGV[3 * i]) <= 0 then
    urgent[#urgent + 1] = tokens[i]
  end
end
-- A job that a caller waits for may need one of their slots.
if #urgent == 0 and leases.count() >= profile.budget and wanted.any_queued() then
  urgent[1] = tokens[1]
end
profile.wake_if_stirred()
return profile.finish({ results.room_in_bytes(), urgent })
