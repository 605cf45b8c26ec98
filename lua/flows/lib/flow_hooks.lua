-- What flows do at the points in a job's life that jobs/lib/hooks.lua names.
local entries = require("jobs.lib.entries")
local flows = require("flows.lib.flows")
local nodes = require("flows.lib.nodes")
local pending = require("queue.lib.pending")
local records = require("jobs.lib.records")
local staging = require("flows.lib.staging")
local steps = require("flows.lib.steps")

local flow_hooks = {}

-- Tells a step's flow how it has ended, and stops the steps of a flow that has. The messages are written at once, since
-- a repair can make them again only from the jobs' records.
function flow_hooks.on_recorded(list, ids)
  for i, outcome in ipairs(redis.call("HMGET", keys.outcomes, unpack(ids))) do
    local home, ref = entries.option(list[i], "step"), entries.option(list[i], "flow")
    if home then
      steps.report(home, ids[i], outcome)
    end
    if ref then
      flows.note_outcome(ref, outcome)
    end
  end
  nodes.commit()
end

function flow_hooks.on_revived(entry)
  local ref = entries.option(entry, "flow")
  steps.note_revived(entry)
  if not ref then
    return pending.add_all({ entry })
  end
  flows.place(entry)
  if flows.goes_on(nodes.flow(ref)) then
    flows.retry(nodes.flow(ref))
  end
end

-- Has a job go on as the staged flow that its task returned. Returns false if that is gone.
function flow_hooks.continue_as(id, ref)
  local flow, old, envelope = staging.find(ref), records.read(id)
  if not flow then
    return false
  end
  -- No breaker may end it now as a call that waits.
  local entry = string.gsub(old, " call=1", "") .. " flow=" .. ref
  redis.call("HSET", keys.jobs, id, entry .. envelope)
  flows.begin(flow, entry)
  return true
end

return flow_hooks
