-- Follows a caller's wait for flows to the steps that they need next, which may be in other profiles and may be flows
-- too. For each id that is a flow, it lists such steps. While results hold the profile back, it notes each that is a
-- step, so that it starts out of turn.
--
-- Lists  ids       500 at most
-- Reply  steps     "<profile> <id>" for each, to call this script with; see group_steps.lua for an id with "~0"
--        is_news   set if a step is noted that was not before
-- Cost   O(ids * log backlog), and what effort.lua allows
local awaited = require("outcomes.lib.awaited")
local effort = require("flows.lib.effort")
local entries = require("jobs.lib.entries")
local memory = require("outcomes.lib.memory")
local nodes = require("flows.lib.nodes")
local profile = require("core.profile")
local records = require("jobs.lib.records")
local script = require("core.script")
local util = require("core.util")

local MOST_STEPS, MOST_OF_FLOW, MOST_CHILDREN = 100, 10, 20

local steps = {}

-- Adds the steps in a node that have started and not ended, until there are `limit`. Returns false if it stopped short.
local function add_steps(node, limit)
  if node.state ~= "started" then
    return true
  elseif #steps == limit or effort.left() == 0 then
    return false
  elseif node.is_job then
    steps[#steps + 1] = select(2, nodes.job_details(node)) .. " " .. node.id
    return true
  end
  local details = node.details
  for number = details.cursor, details.first + details.count - 1 do
    local child = nodes.get(nodes.id(node.ref, number))
    if not child or child.state == "waiting" then
      break
    elseif number - details.cursor == MOST_CHILDREN or not add_steps(child, limit) then
      return false
    end
  end
  return true
end

local function add_flow(ref)
  local root, before = nodes.get(nodes.id(ref, 1)), #steps
  if root and not add_steps(root, before + MOST_OF_FLOW) and #steps > before then
    steps[#steps + 1] = string.match(steps[#steps], "^%S+ ") .. nodes.id(ref, 0)
  end
end

local function note(id)
  local entry = not util.has(keys.outcomes, id) and records.read(id)
  local has_lease = util.has(keys.lease_records, id)
  if string.sub(id, -2) == "~0" or entry and entries.option(entry, "grouped") then
    return (not entry or has_lease or awaited.is_in_line(entry)) and awaited.add_to(keys.awaited_groups, id)
  end
  -- A step's result is never kept back, so one that runs needs no note.
  return entry and not has_lease and awaited.is_in_line(entry) and awaited.add_queued(entry)
end

return script.run(function()
  local has_flows = redis.call("EXISTS", keys.flows) == 1
  local is_held = profile.result_growth and memory.is_holding()
  for _, id in ipairs((has_flows or is_held) and lists.ids or {}) do
    local ref = has_flows and #steps < MOST_STEPS and redis.call("HGET", keys.flow_nodes, "job " .. id)
    if ref and not util.has(keys.outcomes, id) then
      add_flow(ref)
    elseif is_held and string.find(id, "~", 1, true) then
      profile.begin()
      reply.is_news = note(id) or reply.is_news
    end
  end
  reply.steps, profile.wake_needed = steps, reply.is_news
end)
