-- Lets a caller that has seen a job's deadline pass run its on_error, in place of a worker; see lib/unreported.lua.
--
-- ARGV   sender, request number, job id
-- Reply  1 if the caller is to run it, or 0 if somebody else has or will
-- Cost   O(size of the job)
local endings = require("lib.endings")
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number, id = ARGV[1], ARGV[2], ARGV[3]

if profile.refusal() then
  return profile.refusal()
end
local memo = receipts.find(sender, number)
if memo then
  return tonumber(memo) or 0
end
profile.begin_even_if_full()

endings.expire_if_due(id)
local ended_at = redis.call("ZSCORE", keys.unreported, id)
local is_callers = ended_at and redis.call("HEXISTS", keys.holders, id) == 0 and 1 or 0
if is_callers == 1 then
  redis.call("ZADD", keys.unreported, ended_at, id .. " told")
  redis.call("ZREM", keys.unreported, id)
end
profile.wake_if_stirred()
receipts.file(sender, number, is_callers)
return profile.finish(is_callers)
