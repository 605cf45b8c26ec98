-- Bounds what one script does for flows, which may have a million steps. What it has no time for, it posts to itself.
-- One unit is about what it takes to queue a step.
local LIMIT = 300

local effort = {}

local used = 0

function effort.add(units)
  used = used + units
end

function effort.add_bytes(bytes)
  used = used + bytes / 2048
end

function effort.left()
  return math.max(0, math.floor(LIMIT - used))
end

return effort
