-- Gives a worker up to 100 expired jobs to report; see unreported.lua. No two workers get the same job.
--
-- Args   sender, number   see dedup.lua
--        older_than_ms    for this long a job is left to a caller that may be waiting for it
--        tasks            those that the worker knows, joined by spaces
-- Reply  forgotten        how many were forgotten before anybody could report them
--        ids, outcomes
--        on_error_taken   the ids of those whose on_error a caller has run
-- Cost   O(jobs * log backlog)
local clock = require("core.clock")
local profile = require("core.profile")
local script = require("core.script")
local util = require("core.util")

-- Only a worker that knows the task can run its on_error. In a rolling deploy, the others leave it that for a while.
local LEAVE_MS = 60000

local function is_for_another_worker(id)
  local ended_at, task = string.match(redis.call("HGET", keys.outcomes, id) or "", "^(%d+) %d+ %a+ (%S+)")
  -- No worker knows the name that a submitted flow has in place of a task.
  return task and task ~= "<flow>" and not string.find(" " .. args.tasks .. " ", " " .. task .. " ", 1, true)
    and not redis.call("ZSCORE", keys.on_error_taken, id)
    and clock.ms < ended_at + LEAVE_MS and redis.call("ZCARD", keys.worker_times) > 1
end

return script.once(function()
  local forgotten, ids = profile.counter("unreported"), {}
  for _, id in ipairs(util.due(keys.unreported, clock.ms - args.older_than_ms, 100)) do
    if not is_for_another_worker(id) then
      redis.call("ZREM", keys.unreported, id)
      ids[#ids + 1] = id
    end
  end
  profile.add_to("unreported", -forgotten)
  return string.format("%d %s", forgotten, table.concat(ids, " "))
end, function(summary)
  local forgotten, taken = string.match(summary, "^(%d+) (.*)")
  local ids, found, on_error_taken = {}, {}, {}
  for _, id in ipairs(util.words(taken)) do
    local outcome = redis.call("HGET", keys.outcomes, id)
    if outcome then
      ids[#ids + 1], found[#found + 1] = id, outcome
      on_error_taken[#on_error_taken + 1] = redis.call("ZSCORE", keys.on_error_taken, id) and id or nil
    end
  end
  reply.forgotten, reply.ids, reply.outcomes, reply.on_error_taken = tonumber(forgotten), ids, found, on_error_taken
end)
