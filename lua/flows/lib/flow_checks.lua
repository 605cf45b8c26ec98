-- What repair.lua checks of flows. Nodes are written together, so they agree with each other. They may not agree with
-- their job, and the work that was to follow from them may be missing.
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local flows = require("flows.lib.flows")
local leases = require("leases.lib.leases")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local records = require("jobs.lib.records")
local staging = require("flows.lib.staging")
local steps = require("flows.lib.steps")
local sweeps = require("flows.lib.sweeps")
local util = require("core.util")

local flow_checks = {}

-- For an unfinished job that is a flow. A lease that it still has is of the attempt that returned the flow.
function flow_checks.restore(id, entry)
  local ref, lease = entries.option(entry, "flow"), leases.find(id)
  local flow = nodes.flow(ref)
  if lease then
    lease.has_job = true
    leases.vacate(lease)
    leases.drop({ id })
  end
  if staging.find(ref) then
    flows.begin(flow, entry)
  elseif flow and flow.state ~= "staged" and flow.state ~= "deleted" then
    redis.call("HSET", keys.flow_nodes, "job " .. id, ref)
    flows.place(entry)
  else
    flows.fail_as_lost(entry)
  end
end

local function check_flow(flow)
  local id, last = flow.details.job, flow.details.last
  if flow.state == "staged" then
    return redis.call("ZADD", keys.staged_flows, "NX", clock.ms, flow.ref)
  end
  local entry, outcome = id and records.read(id), id and redis.call("HGET", keys.outcomes, id)
  local is_its_job = entry and entries.option(entry, "flow") == flow.ref
    or not entry and outcome and flows.ref_of(id) == flow.ref
  if flow.state == "deleted" or not is_its_job then
    return flows.delete(flow)
  end
  if outcome then
    flows.note_outcome(flow.ref, outcome)
  end
  if flow.details.is_retrying or flow.state == "halted" and not outcome then
    flows.retry(flow)
  elseif flow.state ~= "live" then
    sweeps.post(flow, "cancel", 1, last)
  end
  outbox.post_own("advance", flow.id, "")
end

local function check_node(id)
  local job = string.match(id, "^job (.*)")
  if job then
    local flow = nodes.flow(flows.ref_of(job))
    return flow and flow.details.job == job and flow.state ~= "deleted"
  end
  local node = nodes.get(id)
  if node.kind == "flow" then
    check_flow(node)
  elseif not node.is_job and (node.state == "started" or node.details.awaits_echo) then
    outbox.post_own("echoed", id, "")
  end
  return nodes.flow(node.ref), #node.value
end

-- Half a script can bring back the start of a step that has run since, or whose flow has ended. A start from another
-- home is one that waited in `step_restarts`.
local function is_still_wanted(kind, id, body)
  if kind ~= "start" or string.match(body, "^[^ ]+") ~= profile.name() then
    return true
  end
  local node = nodes.get(id)
  return node and (node.state == "started" or node.state == "cancelling")
end

-- The checks, in order; repair.lua gives their form.
function flow_checks.all()
  return {
    { hash = keys.flow_nodes, keep = check_node },
    { zset = keys.outbox, visit = function(batch)
      outbox.filter(batch, is_still_wanted)
      return 8 * #batch
    end },
    { hash = keys.flow_calls, keep = function(id)
      return util.has(keys.flow_nodes, id)
    end },
    { zset = keys.fetching_steps, keep = records.is_unfinished },
    { hash = keys.step_restarts, visit = function(id)
      if not util.has(keys.lease_records, id) then
        steps.restart(id)
      end
    end },
  }
end

return flow_checks
