-- A flow frees its large values only by going on. So while they hold a profile back, these steps start out of turn:
-- first any that uses such a value up, and else one that a group may need, which group_steps.lua chooses.
-- `fetching_steps` lists the first kind until they end.
local bulk = require("core.bulk")
local clock = require("core.clock")
local dequeue = require("queue.lib.dequeue")
local entries = require("jobs.lib.entries")
local group_steps = require("flows.lib.group_steps")
local records = require("jobs.lib.records")
local util = require("core.util")

local MOST_LOOKED_AT = 100

local urgent_steps = {}

local function fetches(entry)
  return string.find(entry, " fetches=", 1, true)
end

function urgent_steps.add_all(list)
  local members = {}
  for _, entry in ipairs(list) do
    if fetches(entry) then
      members[#members + 1], members[#members + 2] = string.format("%d", entries.waits_from(entry)), entries.read(entry)
    end
  end
  bulk.call_with("ZADD", keys.fetching_steps, members)
end

function urgent_steps.remove(entry, id)
  return fetches(entry) and redis.call("ZREM", keys.fetching_steps, id)
end

-- The entry of one that a worker with these tasks can start, if there is one.
function urgent_steps.next(tasks, domain)
  local known = util.set(tasks)
  for _, id in ipairs(util.due(keys.fetching_steps, clock.ms, MOST_LOOKED_AT)) do
    local entry = records.read(id)
    if entry and (redis.call("ZSCORE", keys.queue, entry) or redis.call("ZSCORE", keys.pending, entry))
      and dequeue.may_take_out_of_turn(entry, known, domain) then
      return entry
    end
  end
  return group_steps.next(known, domain)
end

return urgent_steps
