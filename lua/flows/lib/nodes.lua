-- A flow is a tree, stored in the profile that is its home. A node's id is "<ref>~<number>", where the ref is random.
-- That is also the id of a step's job. Its record is
--   <state> <kind> <number of its parent> <details>\n<its value, once it has ended; see values.lua>
-- The kinds are
--   flow                   number 0, whose only child is number 1; see flows.lua
--   chain                  its children run one after the other
--   group, lenient_group   they run side by side. The second takes failures as values.
--   on_failure             its second child runs if the first fails
--   step                   one job
--   then, handler          one job, which is given the value of the node before it
-- The details of a job are "<scope> <profile> <task>". The scope says what becomes of its failure: it is "fatal" to the
-- flow at once, is "handled" by an on_failure first, or is "absorbed" by a lenient group. Those of any other node are
-- JSON: `first` and `count` number its children, `last` is its last descendant, and tree.lua keeps the rest.
--
-- The states are waiting, started, succeeded and failed; and in a flow that was halted, cancelling and stopped.
--
-- Changes gather, and one command writes them all. So half a script never leaves nodes that disagree.
local blobs = require("core.blobs")
local bulk = require("core.bulk")
local effort = require("flows.lib.effort")
local outbox = require("flows.lib.outbox")

local IS_JOB = { step = true, ["then"] = true, handler = true }

local nodes = {}

local by_id, changed, used_calls, deleted = {}, {}, {}, {}

local function parse(id, record)
  local state, kind, parent, details, value = string.match(record, "^(%a+) ([^ ]+) (%d+) ([^\n]*)\n(.*)")
  local ref, number = string.match(id, "^([^~]+)~(.*)")
  local is_job = IS_JOB[kind] or false
  effort.add(0.2 + #value / 2048)
  return {
    id = id, ref = ref, number = number + 0, state = state, kind = kind, parent = parent, value = value,
    is_job = is_job, details = is_job and details or cjson.decode(details), is_changed = false,
  }
end

function nodes.id(ref, number)
  return string.format("%s~%d", ref, number)
end

function nodes.get(id)
  if by_id[id] == nil then
    local record = redis.call("HGET", keys.flow_nodes, id)
    by_id[id] = record and parse(id, record)
  end
  return by_id[id]
end

-- Reads many in one command, for `get` to find.
function nodes.load(ids)
  local unread = {}
  for i = 1, #ids do
    unread[#unread + 1] = by_id[ids[i]] == nil and ids[i] or nil
  end
  for i, record in ipairs(bulk.call_with("HMGET", keys.flow_nodes, unread) or {}) do
    by_id[unread[i]] = record and parse(unread[i], record)
  end
end

-- The same for a range of numbers, which may run downwards. Returns their ids.
function nodes.load_range(ref, from, to)
  local ids = {}
  for number = from, to, from <= to and 1 or -1 do
    ids[#ids + 1] = nodes.id(ref, number)
  end
  nodes.load(ids)
  return ids
end

function nodes.flow(ref)
  return nodes.get(ref .. "~0")
end

function nodes.parent_of(node)
  return nodes.get(node.ref .. "~" .. node.parent)
end

-- The scope, the profile and the task of a job's node.
function nodes.job_details(node)
  return string.match(node.details, "^(%a+) ([^ ]+) (.*)")
end

function nodes.touch(node)
  if not node.is_changed then
    node.is_changed, changed[#changed + 1] = true, node
  end
end

function nodes.set(node, state, value)
  node.state, node.value = state, value or ""
  nodes.touch(node)
end

function nodes.add(id, record)
  by_id[id] = parse(id, record)
  nodes.touch(by_id[id])
  return by_id[id]
end

function nodes.delete_call(id)
  used_calls[#used_calls + 1] = id
end

function nodes.delete(id)
  by_id[id], deleted[#deleted + 1], used_calls[#used_calls + 1] = false, id, id
end

-- The outbox comes first, so that half a script can repeat a message, and cannot lose one.
function nodes.commit()
  local fields = {}
  outbox.commit()
  for i, node in ipairs(changed) do
    local details = node.is_job and node.details or cjson.encode(node.details)
    node.is_changed, fields[2 * i - 1] = false, node.id
    fields[2 * i] = node.state .. " " .. node.kind .. " " .. node.parent .. " " .. details .. "\n" .. node.value
  end
  bulk.call_with("HSET", keys.flow_nodes, fields)
  if used_calls[1] then
    blobs.delete("call", used_calls)
    redis.call("HDEL", keys.flow_calls, unpack(used_calls))
  end
  bulk.call_with("HDEL", keys.flow_nodes, deleted)
  changed, used_calls, deleted = {}, {}, {}
end

return nodes
