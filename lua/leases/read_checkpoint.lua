-- Gives the state that a job last saved. It is a script so that its reply can wait for the replicas: a primary that has
-- been replaced still answers a plain read, with a state that may be old or missing.
--
-- Args   id
-- Reply  state   or nil if the job has saved none
-- Cost   O(1)
local script = require("core.script")

return script.read(function()
  reply.state = redis.call("HGET", keys.checkpoints, args.id)
end)
