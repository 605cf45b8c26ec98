-- Gives a worker expired jobs to report; see lib/unreported.lua. No two get the same job.
--
-- ARGV   sender, request number, the ms for which a job is left to a caller that may be waiting for it, the tasks
--        that the worker knows (joined by spaces)
-- Reply  how many were forgotten before anybody could report them; then for each of up to 100 jobs its
--        id, 1 if a caller has run its on_error, and its outcome
-- Cost   O(jobs * log backlog)
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number = ARGV[1], ARGV[2]

-- Only a worker that knows the task can run its on_error. In a rolling deploy, the others leave it that for a while.
local LEAVE_MS = 60000

local function is_for_another_worker(member)
  local ended_at, task = string.match(redis.call("HGET", keys.outcomes, member) or "", "^(%d+) %d+ %a+ (%S+)")
  return task and not string.find(" " .. ARGV[4] .. " ", " " .. task .. " ", 1, true)
    and clock.ms < ended_at + LEAVE_MS and redis.call("ZCARD", keys.worker_times) > 1
end

if profile.refusal() then
  return profile.refusal()
end
local memo = receipts.find(sender, number)
if not memo then
  profile.begin_even_if_full()
  local forgotten, members = profile.counter("unreported"), {}
  for _, member in ipairs(require("lib.due")(keys.unreported, clock.ms - ARGV[3], 100)) do
    if not is_for_another_worker(member) then
      redis.call("ZREM", keys.unreported, member)
      members[#members + 1] = member
    end
  end
  profile.add_to("unreported", -forgotten)
  memo = string.format("%d,%s", forgotten, table.concat(members, ","))
  receipts.file(sender, number, memo)
end

local reply = { tonumber(string.match(memo, "^%d+") or 0) }
for id, told in string.gmatch(memo, ",([^, ]+)([^,]*)") do
  local outcome = redis.call("HGET", keys.outcomes, id)
  reply[#reply + 1] = outcome and { id, told ~= "" and 1 or 0, outcome } or nil
end
return profile.finish(reply)
