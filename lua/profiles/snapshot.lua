-- Reads a profile's settings, totals and sizes, all at one instant.
--
-- ARGV   none
-- Reply  lib/figures.lua's list
-- Cost   O(settings + domains)
local profile = require("lib.profile")

return profile.refusal() or require("lib.figures")
