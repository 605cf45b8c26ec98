-- Forgets outcomes whose values a map has read. Their ids are random, so a second copy of the request finds nothing.
--
-- Lists  ids                 250 at most
-- Reply  budget, max_queue   as they are in force, by which the map sizes itself
-- Cost   O(ids * log outcomes), and the size of their batches in `expiry`
local chunks = require("streams.lib.chunks")
local profile = require("core.profile")
local retention = require("outcomes.lib.retention")
local script = require("core.script")

return script.write(function()
  retention.forget_now(lists.ids)
  chunks.delete_listed()
  reply.budget, reply.max_queue = profile.budget, profile.max_queue or false
end)
