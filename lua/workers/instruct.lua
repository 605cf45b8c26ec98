-- Leaves an operator's instructions for a worker, on top of any that it has not applied yet.
--
-- Args   domain, worker
--        instructions   a JSON object
-- Reply  found          set if there is such a worker
-- Cost   O(1)
local profile = require("core.profile")
local script = require("core.script")
local util = require("core.util")

local member = args.domain .. "/" .. args.worker

return script.write(function()
  reply.found = util.has(keys.workers, member)
  if reply.found then
    local instructions = cjson.decode(redis.call("HGET", keys.instructions, member) or "{}")
    for name, value in pairs(cjson.decode(args.instructions)) do
      instructions[name] = value
    end
    instructions.serial = string.format("%d", profile.stamps(1))
    redis.call("HSET", keys.instructions, member, cjson.encode(instructions))
    profile.publish("wake", "instructions " .. args.worker)
  end
end)
