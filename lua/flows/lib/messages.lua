-- Carries out messages. A flow's home sends these to the profile of a step:
--   start, cancel, forget   see steps.lua
--   echo                    asks for `echoed`, which shows that all before it have been delivered
-- and gets these back:
--   ended, resumed          see reports.lua
--   echoed                  see tree.lua
-- It sends these to itself, to go on with work that one script has no time for:
--   advance                 see tree.lua
--   sweep                   see sweeps.lua
--
-- Messages to a profile are carried out in the order of their stamps. None is during a repair.
local effort = require("flows.lib.effort")
local nodes = require("flows.lib.nodes")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local reports = require("flows.lib.reports")
local steps = require("flows.lib.steps")
local sweeps = require("flows.lib.sweeps")
local tree = require("flows.lib.tree")

local messages = {}

-- The caller must afterwards note that the batch is done with.
function messages.carry_out(batch)
  effort.add_bytes(#batch)
  for _, run in ipairs(outbox.read(batch)) do
    local kind, ids, bodies = run.kind, run.ids, run.bodies
    if kind == "start" then
      steps.start(ids, bodies)
    elseif kind == "ended" then
      reports.note_ended(ids, bodies)
    elseif kind == "cancel" then
      steps.cancel(ids, bodies)
    elseif kind == "forget" then
      steps.forget(ids, bodies)
    elseif kind == "resumed" then
      reports.note_resumed(ids)
    elseif kind == "echo" then
      for i, id in ipairs(ids) do
        outbox.post(bodies[i], "echoed", id, "")
      end
    elseif kind == "echoed" then
      tree.start_more(ids)
    elseif kind == "advance" then
      tree.look_at(ids)
    else
      sweeps.go_on(ids, bodies)
    end
  end
  tree.advance_all()
  nodes.commit()
end

-- Carries out those that the profile has for itself, so that a flow within one profile needs no relay, and then does as
-- outbox.finish. A script that does not call this leaves them to a relay, and needs far less code and fewer keys.
function messages.finish()
  nodes.commit()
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
  outbox.finish()
end

return messages
