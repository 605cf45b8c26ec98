-- Takes in jobs of one task that have no terms, in order, as far as max_queue allows, and sheds the rest.
-- It is apart from submit.lua so that it needs few keys and modules: those are most of a call's cost.
--
-- ARGV   sender, request number, task, how many more jobs the sender holds behind these,
--        then an id and a payload for each job (1,000 at most)
-- Reply  how many were accepted; or nil if tend.lua must run first, as when jobs past their deadline take up room
-- Cost   O(jobs * log backlog), in a constant number of commands
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number, task = ARGV[1], ARGV[2], ARGV[3]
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
if profile.intake_refusal() ~= nil then
  return profile.intake_refusal()
end

local accepted = profile.max_queue and require("lib.room")(offered) or offered
if accepted < offered and #require("lib.due")(keys.deadlines, require("lib.clock").ms, 1) > 0 then
  return false
end
profile.begin()

if accepted < offered then
  profile.count("shed", offered - accepted + ARGV[4])
end
if accepted > 0 then
  local prefix, stamp, records, members = entries.PLAIN, profile.stamps(accepted), { "", "" }, { "", "" }
  for i = 1, accepted do
    local id, payload = ARGV[HEAD + 2 * i - 1], ARGV[HEAD + 2 * i]
    local entry = entries.make(prefix, stamp + i - 1, id, task, #payload, "")
    records[2 * i - 1], records[2 * i] = id, entry .. "\n" .. payload
    members[2 * i - 1], members[2 * i] = "0", entry
  end
  if entries.is_empty(keys.queue, "", "") then
    require("lib.baton").hand_out("", accepted)
  end
  -- As in intake.store.
  if redis.call("HSET", keys.jobs, unpack(records)) < accepted then
    profile.start_repair()
  end
  redis.call("ZADD", keys.queue, unpack(members))
  profile.count("submitted", accepted)
end
receipts.file(sender, number, accepted)
return profile.finish(accepted)
