-- Does one thing to each of a range of a flow's nodes, over as many scripts as that takes. The body of a sweep's
-- message is "<what> <from> <to>", and its id is the flow's ref.
--   cancel    stops the steps that have started
--   retry     starts those again that failed or were stopped. It goes backwards, so children come before their parents.
--   release   has the large values forgotten, which nothing needs any more
--   delete    has the steps' jobs forgotten, and deletes the nodes. It goes backwards, so the flow's own comes last.
local calls = require("flows.lib.calls")
local effort = require("flows.lib.effort")
local flows = require("flows.lib.flows")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local tree = require("flows.lib.tree")
local values = require("flows.lib.values")

local PAGE = 50

local sweeps = {}

function sweeps.post(flow, what, from, to)
  outbox.post_own("sweep", flow.ref, string.format("%s %d %d", what, from, to))
end

local function tell_job(node, kind, body, weight)
  effort.add(0.3)
  outbox.post((select(2, nodes.job_details(node))), kind, node.id, body, weight)
end

-- Freeing a value takes about a hundredth as long as carrying it in a message would.
local function forget_job(node)
  local weight = math.floor(values.size(node.value) / 100)
  tell_job(node, "forget", weight > 0 and string.format("%d", weight) or "", weight)
end

local function cancel_node(flow, node)
  if not node.is_job or flow.state == "halted" and node.kind == "handler" then
    return
  end
  -- A step that has failed may have returned a flow, whose other branches go on.
  if node.state == "started" or node.state == "failed" then
    tell_job(node, "cancel", flow.state)
  end
  if node.state == "started" then
    nodes.set(node, "cancelling")
  end
end

local function retry_node(flow, node)
  local has_failed = node.state == "failed" and node.is_job and nodes.job_details(node) ~= "absorbed"
  if (has_failed or node.state == "stopped") and node.kind ~= "handler" and tree.reopen(node) then
    if node.is_job then
      calls.start(flow, node, "unless_succeeded")
    else
      tree.advance_soon(node.id)
    end
  end
end

local function release_node(node)
  if node.is_job and string.sub(node.value, 1, 1) == "@" then
    forget_job(node)
  end
end

local function visit(flow, what, id)
  local node = nodes.get(id)
  if what == "delete" then
    if node and node.is_job and node.state ~= "waiting" then
      forget_job(node)
    end
    effort.add(0.1 + flow.details.bytes / flow.details.last / 50000)
    nodes.delete(id)
  elseif what == "cancel" then
    cancel_node(flow, node)
  elseif what == "retry" then
    retry_node(flow, node)
  else
    release_node(node)
  end
end

local function is_wanted(flow, what)
  if what == "delete" or flow.state == "deleted" then
    return what == "delete" and flow.state == "deleted"
  end
  return what == "release" or (what == "retry") == (flow.state == "live")
end

local function sweep(flow, what, from, to)
  local way = from <= to and 1 or -1
  -- It always visits one node, since groups that wait for a retry could use up every script's time.
  repeat
    local last = from + way * math.min(PAGE - 1, way * (to - from), effort.left())
    for _, id in ipairs(nodes.load_range(flow.ref, from, last)) do
      effort.add(0.05)
      visit(flow, what, id)
      if from == to then
        return what == "retry" and flows.note_retried(flow)
      end
      from = from + way
      if effort.left() == 0 then
        break
      end
    end
  until effort.left() == 0
  sweeps.post(flow, what, from, to)
end

function sweeps.go_on(refs, bodies)
  for i, ref in ipairs(refs) do
    local flow, what, from, to = nodes.flow(ref), string.match(bodies[i], "^(%a+) (%d+) (%d+)")
    if flow and is_wanted(flow, what) then
      sweep(flow, what, from + 0, to + 0)
    end
  end
end

-- For a node whose value has been used, or never will be.
function sweeps.release(flow, node)
  if node.is_job then
    release_node(node)
  elseif flow.details.has_large_values and node.details.count > 0 then
    sweeps.post(flow, "release", node.details.first, node.details.last)
  end
end

return sweeps
