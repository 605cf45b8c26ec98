-- Tells the time, so that a search can leave out whatever happens later.
--
-- Reply  stamp   as text. All that the profile has given out are at most this, and all that it will are higher.
-- Cost   O(1)
local profile = require("core.profile")
local script = require("core.script")

return script.read(function()
  reply.stamp = string.format("%d", profile.stamps(1) - 1)
end)
