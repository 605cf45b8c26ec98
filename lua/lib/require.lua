-- Redis has no `require`. The store puts this file before each script, and then a loader for each module
-- that the script may need. A module runs on first use, so features that a call does not use cost little.
-- luacheck: ignore
local loaders, loaded = {}, {}

local function require(name)
  loaded[name] = loaded[name] or loaders[name]()
  return loaded[name]
end
