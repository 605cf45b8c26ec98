-- Makes all the items that wait for one key ready now.
--
-- ARGV   sender, request number, task, key
-- Reply  how many items were waiting
-- Cost   O(log keys)
local profile = require("lib.profile")
local receipts = require("lib.receipts")
local windows = require("lib.windows")

local sender, number = ARGV[1], ARGV[2]

if profile.refusal() then
  return profile.refusal()
end
local memo = receipts.find(sender, number)
if memo then
  return tonumber(memo) or 0
end
profile.begin_even_if_full()

local box = windows.open(ARGV[3] .. "/" .. ARGV[4])
if box.next > box.first then
  box.flushed = box.next
  windows.save(box)
  profile.wake_if_stirred()
end
receipts.file(sender, number, box.next - box.first)
return profile.finish(box.next - box.first)
