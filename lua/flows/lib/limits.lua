-- How much of Redis's memory one flow may take. Each function returns a message if a size is too much.
local errors = require("jobs.lib.errors")
local memory = require("outcomes.lib.memory")

local MIB = 1048576
local MAX_FAN_IN_MIB = 256

local limits = {}

local function too_large(what, limit, which, advice)
  return string.format("%s take over %.0f MiB together, which is %s; %s", what, limit / MIB, which, advice)
end

-- A group that begins just as results hold its profile back must still be able to finish; see memory.lua.
function limits.check_values(bytes)
  local limit = bytes > MIB and math.min(MAX_FAN_IN_MIB * MIB, memory.maximum() / 8) or MIB
  return bytes > limit and too_large("the values of a group", limit,
    limit < MAX_FAN_IN_MIB * MIB and "an eighth of Redis's maxmemory" or "the limit",
    "have its steps store them elsewhere, and return where they are")
end

function limits.check_steps(bytes)
  return bytes > MIB and bytes > memory.maximum() / 4 and too_large("the steps of the flow", memory.maximum() / 4,
    "a quarter of Redis's maxmemory", "have fewer steps, or store their arguments elsewhere")
end

function limits.error_json(message)
  return errors.write("PayloadTooLarge", message, "")
end

return limits
