-- What a flow's home does when it hears that steps have ended, or have been queued again.
local calls = require("flows.lib.calls")
local effort = require("flows.lib.effort")
local flows = require("flows.lib.flows")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local records = require("jobs.lib.records")
local revival = require("jobs.lib.revival")
local steps = require("flows.lib.steps")
local tree = require("flows.lib.tree")
local values = require("flows.lib.values")

local reports = {}

local function note_success(flow, node, value)
  if node.kind ~= "handler" then
    flow.details.done = flow.details.done + 1
    nodes.delete_call(node.id)
  end
  flow.details.has_large_values = flow.details.has_large_values or values.is_reference(value) or nil
  nodes.touch(flow)
  tree.finish(node, "succeeded", value)
end

local function note_failure(flow, node, value)
  if node.state == "cancelling" and flow.state == "live" then
    -- The flow was retried while this step was being stopped.
    return calls.start(flow, node, "unless_succeeded")
  elseif node.state == "cancelling" then
    return tree.finish(node, "stopped", flow.value)
  end
  tree.finish(node, "failed", value)
  if node.kind ~= "handler" and nodes.job_details(node) == "fatal" and not flow.details.is_handled then
    flows.conclude(flow, value)
  end
end

-- For a step whose flow is gone, so that nothing else would free its large value.
function reports.free_value(id, value)
  local holder = string.match(value, "^@%d+ ([^ ]+)")
  if holder then
    outbox.post(holder, "forget", id, "")
  end
end

-- Steps have ended with these values.
function reports.note_ended(ids, bodies)
  nodes.load(ids)
  for i, id in ipairs(ids) do
    local node, value = nodes.get(id), bodies[i]
    local flow = node and nodes.flow(node.ref)
    effort.add(0.3)
    if not flow then
      reports.free_value(id, value)
    elseif flow.state ~= "deleted" and (node.state == "started" or node.state == "cancelling") then
      (string.sub(value, 1, 1) == "!" and note_failure or note_success)(flow, node, value)
    end
  end
end

-- The dead letters of steps have been queued again. Their flows go on with them.
function reports.note_resumed(ids)
  for _, id in ipairs(ids) do
    local node = nodes.get(id)
    local flow = node and nodes.flow(node.ref)
    local is_wanted = flows.goes_on(flow) and node.kind ~= "handler"
      and (node.state == "stopped" or node.state == "failed")
    local fails_flow = is_wanted and (node.state == "stopped" or nodes.job_details(node) ~= "absorbed")
    if is_wanted and tree.reopen(node) and fails_flow and not records.is_unfinished(flow.details.job) then
      local entry = revival.store_again(flow.details.job)
      if entry then
        flows.place(entry)
        steps.note_revived(entry)
      end
      if entry and flow.state == "halted" then
        flows.retry(flow)
      end
    end
  end
end

return reports
