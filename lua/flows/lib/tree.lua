-- Works out what follows when nodes end. To advance a node is to look at the states of its children, and start some or
-- end it. Doing that twice does no harm. Nothing is counted: a node's `cursor` is its first child that it has not seen
-- end. A group also has the `next` child to start, the first child that went `wrong`, and the `bytes` of its values.
local calls = require("flows.lib.calls")
local effort = require("flows.lib.effort")
local flows = require("flows.lib.flows")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local sweeps = require("flows.lib.sweeps")
local values = require("flows.lib.values")

local PAGE = 50
-- A list of up to this many values, and this size, is copied into the message that starts the next step.
local MOST_INLINE = 100
local MOST_INLINE_BYTES = 16384

local HAS_ENDED = { succeeded = true, failed = true, stopped = true }

local tree = {}

local to_advance, is_listed = {}, {}

function tree.advance_soon(id)
  if not is_listed[id] then
    to_advance[#to_advance + 1], is_listed[id] = id, true
  end
end

function tree.look_at(ids)
  for _, id in ipairs(ids) do
    tree.advance_soon(id)
  end
end

local function advance_later(node)
  outbox.post_own("advance", node.id, "")
end

local function child_of(node, number)
  return nodes.get(nodes.id(node.ref, number))
end

local function is_in_list(group, child)
  return child.state == "succeeded" or child.state == "failed" and group.kind == "lenient_group"
end

local function count_bytes(parent, child, sign)
  if parent.details.bytes and is_in_list(parent, child) then
    parent.details.bytes = parent.details.bytes + sign * values.size(child.value)
    nodes.touch(parent)
  end
end

function tree.finish(node, state, value)
  local parent = nodes.parent_of(node)
  nodes.set(node, state, value)
  count_bytes(parent, node, 1)
  tree.advance_soon(parent.id)
end

-- While a retry is on its way through the flow, it may yet come to the child that went wrong.
local function fail_as(flow, node, child)
  if flow.details.is_retrying then
    return advance_later(node)
  end
  tree.finish(node, flow.state == "halted" and "stopped" or child.state, child.value)
end

-- A child that a halted flow has not started stops its parent.
local function begin(flow, node, child)
  if flow.state ~= "live" then
    tree.finish(node, "stopped", flow.value)
  elseif child.is_job then
    calls.start(flow, child, "never")
  else
    nodes.set(child, "started")
    effort.add(1)
    tree.advance_soon(child.id)
  end
end

local function advance_chain(flow, node)
  local details = node.details
  local child = child_of(node, details.cursor)
  while child.state == "succeeded" do
    if details.cursor > details.first then
      sweeps.release(flow, child_of(node, details.cursor - 1))
    end
    if details.cursor == details.first + details.count - 1 then
      return tree.finish(node, "succeeded", child.value)
    end
    details.cursor = details.cursor + 1
    nodes.touch(node)
    child = child_of(node, details.cursor)
  end
  if child.state == "waiting" then
    begin(flow, node, child)
  elseif HAS_ENDED[child.state] then
    fail_as(flow, node, child)
  end
end

local function advance_on_failure(flow, node)
  local details = node.details
  local body, handler = child_of(node, details.first), child_of(node, details.first + 1)
  if body.state == "waiting" then
    begin(flow, node, body)
  elseif body.state == "succeeded" then
    tree.finish(node, "succeeded", body.value)
  elseif not HAS_ENDED[body.state] then
    return
  elseif details.cursor == details.first and not flow.details.is_retrying then
    details.cursor = details.first + 1
    nodes.touch(node)
    if handler.state ~= "started" then
      details.runs = (details.runs or 0) + 1
      calls.start(flow, handler, details.runs == 1 and "never" or "always", details.runs)
    end
  elseif handler.state ~= "started" or flow.details.is_retrying then
    fail_as(flow, node, body)
  end
end

-- A large group keeps pace with the delivery of its messages, so that neither a cancel nor another flow is stuck behind
-- them. It has the `profile` that most of them go to, and `awaits_echo` from there while too many are on their way.
local function keeps_pace(node)
  local details = node.details
  if details.profile and not details.awaits_echo and outbox.is_backed_up(details.profile) then
    details.awaits_echo = true
    nodes.touch(node)
    outbox.post(details.profile, "echo", node.id, profile.name())
  end
  return not details.awaits_echo
end

function tree.start_more(ids)
  for _, id in ipairs(ids) do
    local node = nodes.get(id)
    if node then
      node.details.awaits_echo = nil
      nodes.touch(node)
      tree.advance_soon(id)
    end
  end
end

local function start_children(flow, node, after_last)
  local details = node.details
  while details.next < after_last and effort.left() > 0 do
    for _, id in ipairs(nodes.load_range(node.ref, details.next, math.min(details.next + PAGE, after_last) - 1)) do
      local child = nodes.get(id)
      if child.state == "waiting" then
        begin(flow, node, child)
      end
      details.next = details.next + 1
      if effort.left() == 0 then
        break
      end
    end
    nodes.touch(node)
  end
end

local function list_of(node)
  local details, list = node.details, {}
  if details.count > MOST_INLINE or details.bytes > MOST_INLINE_BYTES then
    list = nil
  elseif details.count > 0 then
    for i, id in ipairs(nodes.load_range(node.ref, details.first, details.first + details.count - 1)) do
      list[i] = nodes.get(id).value
    end
  end
  return list and values.inline_list(list)
    or values.list(details.bytes, nodes.id(node.ref, details.first), details.count)
end

local function advance_group(flow, node)
  local details = node.details
  local after_last, from = details.first + details.count, details.cursor
  if flow.state == "live" and not flows.check_fan_in(flow, details.bytes) then
    return advance_later(node)
  elseif flow.state == "live" and details.next < after_last then
    if not keeps_pace(node) then
      return
    end
    start_children(flow, node, after_last)
    if details.next < after_last then
      return advance_later(node)
    end
  end
  while details.cursor < after_last do
    -- Most looks get no further than a few children. One that does has many to read.
    if (details.cursor - from) % PAGE == PAGE - 1 then
      if effort.left() == 0 then
        return advance_later(node)
      end
      nodes.load_range(node.ref, details.cursor, math.min(details.cursor + PAGE, after_last) - 1)
    end
    local child = child_of(node, details.cursor)
    if child.state == "waiting" then
      return begin(flow, node, child)
    elseif not HAS_ENDED[child.state] then
      return
    end
    details.wrong = details.wrong or not is_in_list(node, child) and details.cursor or nil
    details.cursor = details.cursor + 1
    nodes.touch(node)
  end
  if details.wrong then
    fail_as(flow, node, child_of(node, details.wrong))
  elseif flow.state == "live" or flows.check_fan_in(flow, details.bytes) then
    tree.finish(node, "succeeded", list_of(node))
  else
    tree.finish(node, "stopped", flow.value)
  end
end

local function advance_flow(flow)
  local root = child_of(flow, 1)
  if root.state == "succeeded" or root.state == "failed" and not flow.details.is_retrying then
    flows.conclude(flow, root.value)
  elseif root.state == "waiting" and flow.state == "live" then
    begin(flow, flow, root)
  end
end

local function advance(node)
  local flow = nodes.flow(node.ref)
  if not flows.goes_on(flow) then
    return
  elseif node == flow then
    advance_flow(flow)
  elseif node.state ~= "started" then
    return
  elseif node.kind == "chain" then
    advance_chain(flow, node)
  elseif node.kind == "on_failure" then
    advance_on_failure(flow, node)
  else
    advance_group(flow, node)
  end
end

function tree.advance_all()
  local done = 0
  while done < #to_advance do
    done = done + 1
    local id = to_advance[done]
    is_listed[id] = nil
    if effort.left() == 0 then
      outbox.post_own("advance", id, "")
    elseif nodes.get(id) then
      effort.add(0.3)
      advance(nodes.get(id))
    end
  end
  to_advance = {}
end

-- Has a node that failed or was stopped count as started again, with all that is around it. Returns false if the flow
-- has gone on without it.
function tree.reopen(node)
  local path = { node }
  while path[#path].parent ~= "0" do
    path[#path + 1] = nodes.parent_of(path[#path])
    if path[#path].state == "succeeded" then
      return false
    end
  end
  effort.add(#path / 10)
  for i, each in ipairs(path) do
    local details = path[i + 1] and path[i + 1].details
    if details then
      count_bytes(path[i + 1], each, -1)
      details.cursor = math.min(details.cursor, each.number)
      details.wrong = details.wrong and details.wrong < details.cursor and details.wrong or nil
    end
    nodes.set(each, "started")
  end
  return true
end

return tree
