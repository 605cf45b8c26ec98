-- Reads a profile's settings, totals and sizes, all at one instant.
--
-- Reply  metrics   see metrics.lua
-- Cost   O(settings + domains), and samples of 100 leases, schedules and workers
local metrics = require("profiles.lib.metrics")
local script = require("core.script")

return script.read(function()
  reply.metrics = metrics.read()
end)
