-- Chooses which step of a flow with a group starts while results hold its profile back. A group's values are of no use
-- until all are there, and groups that each stopped halfway would fill the memory for good. So these steps start one at
-- a time, and a flow that has begun goes on. Next come flows that a caller waits for, and else the oldest.
--
-- `awaited_groups` has the steps that callers wait for. It has "<ref>~0" if that flow has more than were noted. The
-- field `results:group_step` has the step that was chosen last.
local awaited = require("outcomes.lib.awaited")
local clock = require("core.clock")
local dequeue = require("queue.lib.dequeue")
local entries = require("jobs.lib.entries")
local memory = require("outcomes.lib.memory")
local records = require("jobs.lib.records")
local util = require("core.util")

local MOST_LOOKED_AT = 100

local group_steps = {}

local function ref_of(id)
  return string.match(id, "^[^~]*")
end

local function is_awaited(id)
  return tonumber(redis.call("ZSCORE", keys.awaited_groups, id) or 0) > clock.ms
end

local function awaited_in_line()
  local found = {}
  for _, id in ipairs(awaited.latest(keys.awaited_groups)) do
    local entry = records.read(id)
    found[#found + 1] = entry and awaited.is_in_line(entry) and entry or nil
  end
  return found
end

function group_steps.any_awaited()
  return #awaited_in_line() > 0 and memory.has_room_for_groups()
end

local function longest_waiting(known, domain)
  for _, entry in ipairs(redis.call("ZRANGE", keys.arrivals, 0, MOST_LOOKED_AT - 1)) do
    if entries.option(entry, "grouped") and dequeue.may_take_out_of_turn(entry, known, domain) then
      return entry
    end
  end
end

-- The first awaited step of this flow, and the first of any.
local function first_awaited(ref, known, domain)
  local list, first = awaited_in_line(), nil
  table.sort(list, function(one, other)
    return entries.stamp(one) < entries.stamp(other)
  end)
  for _, entry in ipairs(list) do
    if dequeue.may_take_out_of_turn(entry, known, domain) then
      first = first or entry
      if ref_of(entries.read(entry)) == ref then
        return entry, first
      end
    end
  end
  return nil, first
end

local function choose(last, known, domain)
  -- A result that a worker keeps back has a lease too, so a step that a caller waits for cannot wait for all to end.
  local oldest = redis.call("EXISTS", keys.lease_records) == 0 and longest_waiting(known, domain) or nil
  if #awaited.latest(keys.awaited_groups) == 0 then
    return oldest
  end
  local ref, oldest_id = ref_of(last), oldest and entries.read(oldest)
  local of_last, first = first_awaited(ref, known, domain)
  if of_last or oldest and (ref_of(oldest_id) == ref or is_awaited(oldest_id)) then
    return of_last or oldest
  end
  return not is_awaited(ref .. "~0") and first or nil
end

-- The entry of one that a worker with the `known` tasks can start, if there is one.
function group_steps.next(known, domain)
  local last = redis.call("HGET", keys.state, "results:group_step") or ""
  local entry = not util.has(keys.lease_records, last) and memory.has_room_for_groups() and choose(last, known, domain)
  if entry then
    redis.call("HSET", keys.state, "results:group_step", (entries.read(entry)))
  end
  return entry or nil
end

return group_steps
