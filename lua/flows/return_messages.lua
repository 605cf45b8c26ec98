-- Answers one batch of messages for a profile that Redis does not know, if that was deleted. A step that was to start
-- there fails. Messages for any other such profile wait, since its workers will declare it again.
--
-- Args   receiver
-- Reply  is_deleted
--        and those of outbox.finish
-- Cost   what effort.lua allows
local errors = require("jobs.lib.errors")
local messages = require("flows.lib.messages")
local outbox = require("flows.lib.outbox")
local profile = require("core.profile")
local reports = require("flows.lib.reports")
local script = require("core.script")
local util = require("core.util")
local values = require("flows.lib.values")

local function answer(kind, id, body)
  if kind == "start" then
    local home, task = string.match(body, "^([^ ]+) ([^ ]+)")
    local failure = errors.write("UnknownProfile", "profile '" .. args.receiver .. "' has been deleted", "")
    outbox.post(home, "ended", id, values.failure("failed", id, task, failure, args.receiver))
  elseif kind == "echo" then
    outbox.post(body, "echoed", id, "")
  elseif kind == "ended" then
    reports.free_value(id, body)
  end
end

return script.write(function()
  reply.is_deleted = not profile.repair and util.has(keys.state, "outbox:deleted:" .. args.receiver)
  local batch = reply.is_deleted and outbox.first(args.receiver, 1)[1]
  if batch then
    for _, run in ipairs(outbox.read(batch)) do
      for i, id in ipairs(run.ids) do
        answer(run.kind, id, run.bodies[i])
      end
    end
    outbox.commit()
    outbox.delete(args.receiver, outbox.stamp_of(batch))
    redis.call("HDEL", keys.state, "outbox:taken:" .. args.receiver)
  end
  profile.caller_relays = true
  messages.finish()
end)
