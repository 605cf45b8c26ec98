-- Deletes a dead letter.
--
-- ARGV   sender, request number, job id
-- Reply  "done", or "missing" if it is no dead letter
-- Cost   O(log dead letters)
local keys = require("lib.keys")
local profile = require("lib.profile")
local receipts = require("lib.receipts")

local sender, number, id = ARGV[1], ARGV[2], ARGV[3]

if profile.refusal() then
  return profile.refusal()
end
if not receipts.find(sender, number) then
  if not redis.call("ZSCORE", keys.dead, id) then
    return "missing"
  end
  profile.begin_even_if_full()
  redis.call("HDEL", keys.jobs, id)
  require("lib.outcomes").forget_dead({ id })
  receipts.file(sender, number, "done")
end
return profile.finish("done")
