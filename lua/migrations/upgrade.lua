-- Does one step of the upgrade from format 1. The first raises the format, which keeps older releases out.
--
-- Most records and entries, and all outcomes, are valid in format 2 as they are, so a backlog costs the upgrade almost
-- nothing.
--
-- Args   begin       when to take the first step: "never", "now", or "if unused" by processes of format 1. The last
--                    tells their workers to drain
-- Reply  stage       "not begun", "done", or the one that comes next
--        completed   set if this step was the last
--        lease_ms
--        windows     the ids of windows that the client must convert before the upgrade can go on
-- Cost   O(STEP * log backlog), or O(workers) for "if unused"
local format_1 = require("migrations.lib.format_1")
local leases = require("leases.lib.leases")
local moves = require("migrations.lib.moves")
local old_workers = require("migrations.lib.old_workers")
local profile = require("core.profile")
local util = require("core.util")
local walks = require("migrations.lib.walks")

-- Each stage has a step that returns whether the stage is complete. Together, the sets that are searched for windows
-- name every job that has a record.
local STAGES = {
  { name = "keys", step = moves.step },
  { name = "results", step = walks.count_results },
  { name = "unreported", step = walks.convert_unreported },
  { name = "queued windows", step = walks.find_windows, zset = keys.queue },
  { name = "delayed windows", step = walks.find_windows, zset = keys.delayed },
  { name = "windows of failed trials", step = walks.find_windows, zset = keys.failed_trials },
  { name = "unknown windows", step = walks.find_windows, zset = keys.unknown_since },
  { name = "leased windows", step = walks.find_windows, zset = keys.leases },
  { name = "ended windows", step = walks.find_windows, zset = keys.finished },
  { name = "unknown turns", step = walks.give_turns },
}

local function start()
  for _, field in ipairs(redis.call("HKEYS", keys.state)) do
    if string.find(field, "^parked:") then
      redis.call("HDEL", keys.state, field)
    end
  end
  redis.call("HDEL", keys.state, "upkeep_due", "troubled_worker")
  -- The progress of a repair names checks by their numbers, which differ between the formats.
  if util.has(keys.state, "repair") then
    profile.start_repair()
  end
  redis.call("HSET", keys.state, "format", 2, "upgrade", STAGES[1].name, "results:bytes", 0)
  -- Processes of format 1 that hold leases renew them at once, and so find out.
  profile.publish("wake", "renew")
  return STAGES[1].name
end

-- Returns the name of the stage that comes next, or nil at the end.
local function step(name)
  for number, stage in ipairs(STAGES) do
    if stage.name == name then
      if not stage.step(stage.zset) then
        return name
      end
      local following = STAGES[number + 1] and STAGES[number + 1].name
      redis.call("HSET", keys.state, "upgrade", following or name, "upgrade:rank", 0)
      return following
    end
  end
end

reply.lease_ms, reply.windows = profile.lease or false, {}
local stage = format_1.stage()
if not stage and profile.format ~= 1 then
  reply.stage = "done"
  return reply
elseif not stage and args.begin == "never" then
  reply.stage = "not begun"
  return reply
elseif not stage and args.begin == "if unused" and old_workers.are_at_work() then
  old_workers.drain()
  reply.stage = "not begun"
  return reply
end

profile.begin()
if stage then
  stage = step(stage)
else
  stage = start()
end
if not stage then
  leases.recount()
end
profile.finish()
if not stage then
  redis.call("HDEL", keys.state, "upgrade", "upgrade:rank")
end
reply.stage, reply.completed = stage or "done", not stage
return reply
