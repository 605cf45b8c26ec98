-- One step of a search.
--
-- Args   which, position   see search.lua
--        filters           see filters.lua
--        most              how many are wanted
-- Reply  ids               joined by spaces. There may be more than `most`.
--        position          of the next step, unless this was the last
--        overflow_at       if there are more than `most`, a position from which the others are found again
-- Cost   O(1,000 jobs + log backlog)
local script = require("core.script")
local search = require("search.lib.search")

return script.read(function()
  local ids, position, overflow_at = search.step(args.most + 0)
  reply.ids, reply.position, reply.overflow_at = table.concat(ids, " "), position or false, overflow_at or false
end)
