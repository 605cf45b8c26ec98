-- Stores a flow, in as many scripts as its size takes. It does nothing until one script accepts it, and is deleted if
-- none does.
--
-- Args   ref
--        first          the number of the first of these nodes
--        uploads        blobs of arguments, by their place in the lists, from 1; see blobs.lua
-- Lists  nodes, calls   1,000 at most; see nodes.lua and calls.lua. A node that is no job has "" for its call.
-- Reply  is_lost        set if the nodes before these are not there, so that the sender must begin again
local blobs = require("core.blobs")
local bulk = require("core.bulk")
local clock = require("core.clock")
local flows = require("flows.lib.flows")
local nodes = require("flows.lib.nodes")
local util = require("core.util")

local KEEP_MS = 600000

local staging = {}

function staging.store()
  local records, calls, first, flow = lists.nodes, lists.calls, args.first + 0, nodes.flow(args.ref)
  reply.is_lost = first > (flow and flow.details.stored or 0)
  if reply.is_lost or flow and (flow.state ~= "staged" or first < flow.details.stored) then
    return
  end
  redis.call("ZADD", keys.staged_flows, string.format("%d", clock.ms), args.ref)
  flow = flow or nodes.add(nodes.id(args.ref, 0), records[1])
  local node_fields, call_fields = {}, {}
  for i = first == 0 and 2 or 1, #records do
    local id = nodes.id(args.ref, first + i - 1)
    node_fields[#node_fields + 1], node_fields[#node_fields + 2] = id, records[i]
    if calls[i] ~= "" then
      call_fields[#call_fields + 1], call_fields[#call_fields + 2] = id, calls[i]
    end
    if args.uploads ~= "" then
      blobs.attach(i, "call " .. id)
    end
  end
  bulk.call_with("HSET", keys.flow_calls, call_fields)
  bulk.call_with("HSET", keys.flow_nodes, node_fields)
  flow.details.stored = first + #records
  nodes.touch(flow)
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
