-- Stores flows, or a part of one, for submit_flow.lua or the exchange to accept.
--
-- Args   those of staging.lua, and
--        is_new_work   1 from a producer, whom a full Redis refuses; 0 for a flow that a task has returned
-- Lists and Reply as in staging.lua
-- Cost   O(nodes)
local blobs = require("core.blobs")
local profile = require("core.profile")
local script = require("core.script")
local staging = require("flows.lib.staging")

local function run()
  return script.run(function()
    profile.begin(args.is_new_work == "1" and args.uploads == "")
    staging.store()
  end)
end

return args.uploads == "" and run() or blobs.with_uploads(run)
