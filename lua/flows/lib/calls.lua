-- Has the jobs of steps made. `flow_calls` holds what each is made from, until it has succeeded:
--   <its options, as JSON>\n<its envelope>
-- A step's job gets that envelope, followed by the value before it if it takes one. If either is large, the job gets an
-- envelope that only says where they are, and its worker fetches them.
local effort = require("flows.lib.effort")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local values = require("flows.lib.values")

local calls = {}

-- `again` is as in steps.lua. `run` counts the failures that a handler has been started for.
function calls.start(flow, node, again, run)
  local call = redis.call("HGET", keys.flow_calls, node.id) or "{}\n\n"
  local input = node.kind ~= "step" and nodes.get(nodes.id(node.ref, node.number - 1)).value or ""
  local scope, receiver, task = nodes.job_details(node)
  local options_end = string.find(call, "\n", 1, true)
  if string.find(call, "\n", options_end + 1, true) == #call or values.is_reference(input) then
    -- A retry may take the failure away from its node before the handler runs.
    local failure = node.kind == "handler" and ',"failure":' .. cjson.encode(input) or ""
    call, input = string.format('%s{"home":"%s"%s}\n', string.sub(call, 1, options_end), profile.name(), failure), ""
  end
  if (run or 1) > 1 then
    local line_end = string.find(call, "\n", options_end + 1, true)
    call = string.format('%s,"run":%d', string.sub(call, 1, line_end - 2), run) .. string.sub(call, line_end - 1)
  end
  effort.add(0.5 + (#call + #input) / 2048)
  nodes.set(node, "started")
  -- Steps wait in the order of their flows, so that a flow's values are used up before later flows make more.
  local details = flow.details
  local marks = ((scope ~= "fatal" or details.is_handled) and "h" or "-") .. (details.is_grouped and "g" or "-")
  local head = string.format("%s %s %d %s %s ", profile.name(), task, details.stamp + node.number, again, marks)
  outbox.post(receiver, "start", node.id, head .. call .. input)
end

return calls
