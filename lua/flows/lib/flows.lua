-- A flow as a job. The job's entry has the option "flow=<ref>", and its place is `flows`. The field "job <id>" of
-- `flow_nodes` has the ref for as long as the job or its outcome is kept. The flow's own node is
--   staged      while it is being stored; see staging.lua
--   live        its steps start as they can. They also do when its job has failed, so that a retry has less left to do.
--   halted      by its deadline, or a limit. Its steps are stopped, its handlers run, and its value is the failure.
--   cancelled   its steps are stopped
--   deleted     until its nodes are gone
-- and its details are
--   job, started, keep     the id of its job, when that became the flow, and for how long to keep its outcome
--   stamp                  orders its steps in their queues
--   last, stored, bytes    the number of its last node, how many nodes are stored, and about how much memory they take
--   refusal                why it is too large, if it is
--   opener                 the number of its first step, if it was submitted
--   steps, done            its progress
--   has_large_values       set once a step has ended with one
--   is_retrying            set while a retry is on its way through it
--   is_handled             it is a step whose failure is handled or absorbed, so it fails only once its branches stop
--   is_grouped             it has a group, or is a step of a flow that is grouped
local attempts = require("jobs.lib.attempts")
local clock = require("core.clock")
local effort = require("flows.lib.effort")
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local limits = require("flows.lib.limits")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local outcomes = require("outcomes.lib.outcomes")
local sweeps = require("flows.lib.sweeps")
local terminate = require("jobs.lib.terminate")
local tree = require("flows.lib.tree")
local unreported = require("outcomes.lib.unreported")
local util = require("core.util")
local values = require("flows.lib.values")

local flows = {}

function flows.goes_on(flow)
  return flow and (flow.state == "live" or flow.state == "halted")
end

function flows.place(entry)
  redis.call("ZADD", keys.flows, string.format("%d", entries.submitted_ms(entry)), entry)
end

-- Starts a staged flow as the job of this entry, whose record must be stored already.
function flows.begin(flow, entry)
  local details = flow.details
  details.job, details.started, details.done = entries.read(entry), clock.ms, 0
  details.is_handled = entries.option(entry, "handled") and true
  details.is_grouped = details.is_grouped or entries.option(entry, "grouped") and true
  details.stamp = string.format("%d", entries.stamp(entry))
  redis.call("HSET", keys.flow_nodes, "job " .. details.job, flow.ref)
  flows.place(entry)
  nodes.set(flow, "live")
  outbox.post_own("advance", flow.id, "")
  redis.call("ZREM", keys.staged_flows, flow.ref)
end

-- What a lease would say of the job: when it `started`, its `worker` and its `progress`.
function flows.run_of(ref)
  local details = (nodes.flow(ref) or {}).details or {}
  local total = details.steps or 0
  return {
    started = details.started or clock.ms, worker = "-",
    progress = string.format("%d/%d", math.min(details.done or 0, total), total),
  }
end

-- Whether the flow's first step is here, and has yet to start.
function flows.is_queued(ref)
  local flow = nodes.flow(ref)
  local id = flow and flow.details.opener and nodes.id(ref, flow.details.opener)
  if not id or flow.details.done > 0 or util.has(keys.outcomes, id) or attempts.has_run(id) or flows.ref_of(id) then
    return false
  end
  local lease = leases.find(id)
  return not lease or lease.is_reserved
end

function flows.ref_of(id)
  return redis.call("HGET", keys.flow_nodes, "job " .. id)
end

local function end_job(flow, state, body, is_passed_on)
  local id = flow.details.job
  local entry = terminate.find(id)
  if not entry or entries.option(entry, "flow") ~= flow.ref then
    return
  end
  local keep_ms
  if state == "succeeded" then
    body, keep_ms = values.as_result(body, flow.details.keep, entry)
  end
  effort.add(4)
  redis.call("ZREM", keys.flows, entry)
  terminate.record_with(entry, flows.run_of(flow.ref), state, body, keep_ms)
  -- Of the flows within each other that one failure ends, the innermost and the outermost are reported.
  if state == "failed" and not (is_passed_on and entries.option(entry, "step")) then
    unreported.add(id)
  end
  outcomes.commit()
end

-- Ends the job with the value of the whole flow, unless it has ended.
function flows.conclude(flow, value)
  if string.sub(value, 1, 1) == "!" then
    end_job(flow, "failed", values.as_error(value))
  else
    end_job(flow, "succeeded", value)
  end
end

-- For a job whose flow is gone, which only half a script can bring about.
function flows.fail_as_lost(entry)
  terminate.stop(entry, nil, "failed", "FleetError", "Redis has lost the steps of this flow")
  outcomes.commit()
end

local function stop_steps(flow, state, failure)
  flow.details.is_retrying = nil
  nodes.set(flow, state, failure)
  sweeps.post(flow, "cancel", 1, flow.details.last)
end

-- Returns whether a group may have values of this size. If not, the flow fails.
function flows.check_fan_in(flow, bytes)
  local refusal = limits.check_values(bytes)
  if refusal and flow.state == "live" then
    end_job(flow, "failed", limits.error_json(refusal))
    stop_steps(flow, "halted", values.failure("failed", flow.details.job, "-", limits.error_json(refusal)))
  end
  return not refusal
end

-- The flow's job has got this outcome.
function flows.note_outcome(ref, outcome)
  local flow, state = nodes.flow(ref), outcomes.state(outcome)
  if flows.goes_on(flow) and state == "cancelled" then
    stop_steps(flow, "cancelled")
  elseif flow and flow.state == "live" and state == "expired" then
    stop_steps(flow, "halted", values.of_outcome(flow.details.job, outcome))
  end
end

-- Stops the branches that go on in a flow whose job has failed. It can still be retried.
function flows.halt_if_failed(id)
  local ref = flows.ref_of(id)
  local flow, outcome = ref and nodes.flow(ref), ref and redis.call("HGET", keys.outcomes, id)
  if flow and flow.state == "live" and outcome and outcomes.state(outcome) == "failed" then
    stop_steps(flow, "halted", values.of_outcome(id, outcome))
    nodes.commit()
  end
end

-- For a flow whose job has been revived.
function flows.retry(flow)
  flow.details.is_retrying = true
  nodes.set(flow, "live")
  sweeps.post(flow, "retry", flow.details.last, 1)
end

function flows.note_retried(flow)
  flow.details.is_retrying = nil
  nodes.touch(flow)
  tree.advance_soon(flow.id)
end

function flows.delete(flow)
  nodes.set(flow, "deleted")
  sweeps.post(flow, "delete", flow.details.last, 0)
end

-- The outcomes of these jobs are being forgotten.
function flows.forget(ids)
  local fields, found = {}, {}
  for i, id in ipairs(ids) do
    fields[i] = "job " .. id
  end
  for i, ref in ipairs(redis.call("HMGET", keys.flow_nodes, unpack(fields))) do
    found[#found + 1] = ref and fields[i] or nil
    if ref and nodes.flow(ref) then
      flows.delete(nodes.flow(ref))
    end
  end
  if found[1] then
    nodes.commit()
    redis.call("HDEL", keys.flow_nodes, unpack(found))
  end
end

return flows
