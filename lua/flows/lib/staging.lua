-- Stores flows, in as many scripts as their size takes. Each does nothing until one script accepts it, and is deleted
-- if none does.
--
-- Args   uploads             blobs of arguments, by their place in the lists, from 1; see blobs.lua
-- Lists  ids, nodes, calls   1,000 at most, in the order of their numbers; see nodes.lua and calls.lua. A node that is
--                            no job has "" for its call.
-- Reply  is_lost             set if the nodes before these are not there, so that the sender must begin again
--        refusal             a message, if the last flow is too large. Only its own node is stored then.
local blobs = require("core.blobs")
local bulk = require("core.bulk")
local clock = require("core.clock")
local flows = require("flows.lib.flows")
local limits = require("flows.lib.limits")
local nodes = require("flows.lib.nodes")
local util = require("core.util")

local KEEP_MS = 600000

local staging = {}

-- The flow of the nodes that begin with this one, if they are the next that it lacks.
local function begin_part(id, record)
  local ref, number = string.match(id, "^([^~]+)~(.*)")
  local flow = nodes.flow(ref)
  local stored = flow and flow.details.stored or 0
  if flow and flow.details.refusal then
    reply.refusal = flow.details.refusal
    return nil
  end
  reply.is_lost = reply.is_lost or number + 0 > stored
  if number + 0 ~= stored or flow and flow.state ~= "staged" then
    return nil
  end
  redis.call("ZADD", keys.staged_flows, string.format("%d", clock.ms), ref)
  flow = flow or nodes.add(id, record)
  nodes.touch(flow)
  if stored == 0 then
    flow.details.refusal = limits.check_steps(flow.details.bytes) or nil
    reply.refusal = flow.details.refusal or false
  end
  return not flow.details.refusal and flow
end

function staging.store()
  local records, calls, node_fields, call_fields = lists.nodes, lists.calls, {}, {}
  local flow
  for i, id in ipairs(lists.ids) do
    local is_own_node = string.sub(id, -2) == "~0"
    if i == 1 or is_own_node then
      flow = begin_part(id, records[i])
    end
    if flow then
      flow.details.stored = flow.details.stored + 1
      if not is_own_node then
        node_fields[#node_fields + 1], node_fields[#node_fields + 2] = id, records[i]
      end
      if calls[i] ~= "" then
        call_fields[#call_fields + 1], call_fields[#call_fields + 2] = id, calls[i]
      end
      if args.uploads ~= "" then
        blobs.attach(i, "call " .. id)
      end
    end
  end
  bulk.call_with("HSET", keys.flow_calls, call_fields)
  bulk.call_with("HSET", keys.flow_nodes, node_fields)
  nodes.commit()
end

-- The flow, if it is whole and has not been accepted.
function staging.find(ref)
  local flow = nodes.flow(ref)
  return flow and flow.state == "staged" and flow.details.stored > flow.details.last and flow
end

function staging.delete(ref)
  local flow = nodes.flow(ref)
  if flow and flow.state == "staged" then
    flows.delete(flow)
  end
  redis.call("ZREM", keys.staged_flows, ref)
end

-- Deletes up to `limit` flows whose senders have died, and returns how many.
function staging.expire(limit)
  local refs = util.due(keys.staged_flows, clock.ms - KEEP_MS, limit)
  for _, ref in ipairs(refs) do
    staging.delete(ref)
  end
  return #refs
end

return staging
