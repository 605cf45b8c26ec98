-- Deletes the declared schedules whose code is gone: those with a tick that a day's worth of workers have left unfired.
-- Call it only from a worker that has sent a heartbeat.
--
-- Lists  ids         100 at most, of declared schedules that are due and that the caller's code lacks
-- Reply  forgotten   their ids
-- Cost   O(ids * log schedules)
local clock = require("core.clock")
local schedules = require("schedules.lib.schedules")
local script = require("core.script")
local workers = require("workers.lib.workers")

local DAY_MS = 86400000

return script.write(function()
  reply.forgotten = {}
  for _, id in ipairs(workers.served_for() >= DAY_MS and lists.ids or {}) do
    if (tonumber(redis.call("ZSCORE", keys.schedule_times, id)) or clock.ms) <= clock.ms - DAY_MS then
      schedules.remove(id)
      table.insert(reply.forgotten, id)
    end
  end
end)
