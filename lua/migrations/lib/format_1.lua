-- What the scripts that upgrade a profile from format 1 have in common.
--
-- While `upgrade` is in the state hash, it names the stage that the upgrade is at, and no other script touches the
-- profile. So whoever finds it there carries on from that stage, and several may do so at once.
local profile = require("core.profile")

local format_1 = {}

function format_1.stage()
  return profile.format == 2 and profile.upgrade
end

return format_1
