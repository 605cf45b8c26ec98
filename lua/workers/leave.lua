-- Takes a worker off the list.
--
-- Args   domain, worker
-- Cost   O(workers)
local profile = require("core.profile")
local script = require("core.script")
local workers = require("workers.lib.workers")

return script.write(function()
  workers.leave(args.domain, args.worker)
  -- It may have been given a wake token just now.
  profile.wake_needed = redis.call("EXISTS", keys.queue) == 1
end)
