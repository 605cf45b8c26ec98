-- What the server says of itself. Some do not allow a script to ask, and then say nothing.
local server = {}

function server.info(section)
  local text = redis.pcall("INFO", section)
  return type(text) == "string" and text or ""
end

function server.number(info, field)
  local _, before = string.find(info, "\n" .. field .. ":", 1, true)
  return before and tonumber(string.match(info, "^%d+", before + 1)) or 0
end

-- Whether it is at its memory limit. It then refuses this write, which changes nothing, as long as that is the first
-- write of a script on a declared profile.
function server.is_full()
  return not tonumber(redis.pcall("HSETNX", keys.state, "format", "0"))
end

-- Differs after a restart or a failover.
function server.run_id()
  return string.match(server.info("server"), "run_id:(%x+)") or "-"
end

return server
