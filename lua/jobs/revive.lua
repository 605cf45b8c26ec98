-- Queues a dead letter again, as a new job under its old id: at the back, with no attempts used and no
-- deadline or unique value.
--
-- ARGV   sender, request number, job id
-- Reply  "done", "missing" if it is no dead letter, or "running" if its work has not stopped yet
-- Cost   O(size of the job)
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number, id = ARGV[1], ARGV[2], ARGV[3]

if profile.refusal() then
  return profile.refusal()
end
-- By the time of a second send, the job may have failed again.
if receipts.find(sender, number) then
  return "done"
end
local record = redis.call("ZSCORE", keys.dead, id) and redis.call("HGET", keys.jobs, id)
local old, payload = string.match(record or "", "^([^\n]*)\n(.*)")
local domain, key, priority = entries.place(old or "")
if not domain then
  return "missing"
elseif redis.call("HEXISTS", keys.holders, id) == 1 then
  return "running"
end

profile.begin()
local _, task = entries.read(old)
local terms = { priority = 128 - tonumber(priority, 16), keep = entries.term(old, "keep"), revived = true }
require("lib.queue").add(require("lib.intake").store(id, task, payload, domain, key, terms))
require("lib.outcomes").forget_dead({ id })
profile.count("revived", 1)
profile.wake_if_stirred()
receipts.file(sender, number, "done")
return profile.finish("done")
