-- Queues jobs of one task, in order, as far as max_queue allows, and sheds the rest.
--
-- ARGV   sender, request number, task, how many more jobs the sender holds behind these,
--        then an id and a payload for each job (1,000 at most)
-- Reply  how many were accepted, from the first on
-- Cost   O(jobs * log backlog), in a constant number of commands
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number, task, behind = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local HEAD = 4
local offered = (#ARGV - HEAD) / 2

if profile.refusal() then
  return profile.refusal()
end
-- Looking for the job would not do: by the time of a second send it may have run and been forgotten.
local memo = receipts.find(sender, number)
if memo then
  return tonumber(memo) or 0
end

local queued = redis.call("ZCARD", keys.queue)
local accepted = offered
if profile.max_queue then
  local room = profile.max_queue - queued - redis.call("ZCARD", keys.parked)
  accepted = math.max(0, math.min(offered, room))
end

if accepted > 0 then
  local stamp = profile.stamps(accepted)
  local records, members = {}, {}
  for i = 1, accepted do
    local id, payload = ARGV[HEAD + 2 * i - 1], ARGV[HEAD + 2 * i]
    local entry = entries.make(stamp + i - 1, id, task, #payload)
    records[2 * i - 1], records[2 * i] = id, entry .. "\n" .. payload
    members[2 * i - 1], members[2 * i] = "0", entry
  end
  redis.call("HSET", keys.jobs, unpack(records))
  redis.call("ZADD", keys.queue, unpack(members))
  profile.count("submitted", accepted)
  -- Behind a backlog no worker is idle for want of work, so there is nobody to wake.
  if queued == 0 then
    profile.publish("wake", "")
  end
end
if accepted < offered then
  profile.count("shed", offered - accepted + behind)
end
receipts.file(sender, number, accepted)
return accepted
