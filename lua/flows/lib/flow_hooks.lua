-- What flows do at the points in a job's life that jobs/lib/hooks.lua names.
local effort = require("flows.lib.effort")
local entries = require("jobs.lib.entries")
local flows = require("flows.lib.flows")
local limits = require("flows.lib.limits")
local nodes = require("flows.lib.nodes")
local pending = require("queue.lib.pending")
local records = require("jobs.lib.records")
local staging = require("flows.lib.staging")
local steps = require("flows.lib.steps")
local terminate = require("jobs.lib.terminate")
local unreported = require("outcomes.lib.unreported")
local urgent_steps = require("flows.lib.urgent_steps")

local flow_hooks = {}

-- Tells a step's flow how it has ended, and stops the steps of a flow that has. The messages are written at once, since
-- a repair can make them again only from the jobs' records.
function flow_hooks.on_recorded(list, ids)
  for i, outcome in ipairs(redis.call("HMGET", keys.outcomes, unpack(ids))) do
    local home, ref = entries.option(list[i], "step"), entries.option(list[i], "flow")
    effort.add_bytes(#outcome / 2)
    if home then
      steps.report(home, ids[i], outcome)
      urgent_steps.remove(list[i], ids[i])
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
  else
    flows.fail_as_lost(entry)
  end
end

-- Has a job go on as the staged flow that its task returned, or fail if that is too large. Returns false if
-- the flow is gone.
function flow_hooks.continue_as(lease, ref)
  local id = lease.id
  local flow, old, envelope = staging.find(ref), records.read(id)
  local refusal = not flow and nodes.flow(ref) and nodes.flow(ref).details.refusal
  if refusal then
    staging.delete(ref)
    terminate.record_with(old, lease, "failed", limits.error_json(refusal))
    unreported.add(id)
    return true
  elseif not flow then
    return false
  end
  -- No breaker may end it now as a call that waits.
  local entry = string.gsub(old, " call=1", "") .. " flow=" .. ref
  redis.call("HSET", keys.jobs, id, entry .. envelope)
  flows.begin(flow, entry)
  return true
end

return flow_hooks
