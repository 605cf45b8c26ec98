-- Carries out messages. A flow's home sends these to the profile of a step:
--   start, cancel, forget   see steps.lua
-- and gets these back:
--   ended, resumed          see flows.lua
-- It sends these to itself, to go on with work that one script has no time for:
--   advance                 see tree.lua
--   sweep                   see sweeps.lua
--
-- Messages to a profile are carried out in the order of their stamps. None is during a repair.
local effort = require("flows.lib.effort")
local flows = require("flows.lib.flows")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local steps = require("flows.lib.steps")
local sweeps = require("flows.lib.sweeps")
local tree = require("flows.lib.tree")

local messages = {}

-- The outbox comes first, so that half a script can repeat a message, and cannot lose one.
local function commit()
  outbox.commit()
  nodes.commit()
end

-- The caller must afterwards note that the batch is done with.
function messages.carry_out(batch)
  effort.add_bytes(#batch)
  for _, run in ipairs(outbox.read(batch)) do
    local kind, ids, bodies = run.kind, run.ids, run.bodies
    if kind == "start" then
      steps.start(ids, bodies)
    elseif kind == "ended" then
      flows.note_ended(ids, bodies)
    elseif kind == "cancel" then
      steps.cancel(ids, bodies)
    elseif kind == "forget" then
      steps.forget(ids)
    elseif kind == "resumed" then
      flows.note_resumed(ids)
    elseif kind == "advance" then
      tree.look_at(ids)
    else
      sweeps.go_on(ids, bodies)
    end
  end
  tree.advance_all()
  commit()
end

-- Carries out those that the profile has for itself, so that a flow within one profile needs no relay.
function messages.carry_out_own()
  commit()
  while not profile.repair and effort.left() > 0 do
    local batch = outbox.first(profile.name(), 1)[1]
    if not batch then
      break
    end
    profile.begin()
    effort.add(2)
    messages.carry_out(batch)
    outbox.delete(profile.name(), outbox.stamp_of(batch))
  end
end

-- Ends a script that has posted messages. Unless the script's caller relays those that are left, a worker is told to.
--
-- Reply  outbox          the profiles that there are messages for, joined by spaces
--        relay_is_told   set if a worker has heard of them
function messages.finish()
  profile.before_finish = false
  messages.carry_out_own()
  reply.outbox = outbox.receivers()
  local worker = reply.outbox and not profile.caller_relays and redis.call("ZREVRANGE", keys.worker_times, "0", "0")[1]
  reply.relay_is_told = worker and profile.publish("wake:" .. worker, "outbox " .. reply.outbox) > 0 or false
end

return messages
