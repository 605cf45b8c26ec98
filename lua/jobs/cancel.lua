-- Ends a job that is waiting, delayed or running.
--
-- ARGV   job id
-- Reply  1 if the job is cancelled, by this call or an earlier one; 0 if it ended otherwise; nil if
--        there is no such job
-- Cost   O(size of the job)
local endings = require("lib.endings")
local profile = require("lib.profile")

local id = ARGV[1]

if profile.refusal() then
  return profile.refusal()
end
profile.begin_even_if_full()

endings.expire_if_due(id)
local entry, holder = endings.find(id)
if entry then
  endings.stop(entry, holder, "cancelled", "JobCancelled", "the job was cancelled")
  endings.commit(1)
  profile.wake_if_stirred()
end
local outcome = require("lib.readable")(id)
return profile.finish(outcome and (string.match(outcome, "^%d+ %d+ cancelled ") and 1 or 0) or false)
