-- One step of a search among dead letters, which counts them by cause; see causes.lua.
--
-- Args   which, position   see search.lua
--        filters           see filters.lua
-- Reply  causes            for each its id, task, type of error and pattern, its count, when the first and the last of
--                          them ended, and the id of the last
--        position          of the next step, unless this was the last
-- Cost   O(100 dead letters), beside that of search.step
local causes = require("search.lib.causes")
local errors = require("jobs.lib.errors")
local script = require("core.script")
local search = require("search.lib.search")

-- A dead letter with no summary may have 32 KB of traceback.
local MOST = 100

return script.read(function()
  local ids, position = search.step(MOST)
  local rows, by_text = {}, {}
  for _, id in ipairs(ids) do
    local outcome = redis.call("HGET", keys.dead_summaries, id) or redis.call("HGET", keys.outcomes, id) or ""
    local ended_ms, task, start = string.match(outcome, "^(%d+) 0 %a+ (%S+)[^\n]*\n()")
    if task then
      local error_type, message = errors.read(outcome, start)
      local pattern = causes.pattern(error_type, message)
      local text = task .. " " .. error_type .. " " .. pattern
      local row = by_text[text]
      if not row then
        row = { causes.id(task, error_type, pattern), task, error_type, pattern, 0, ended_ms, ended_ms, id }
        rows[#rows + 1], by_text[text] = row, row
      end
      row[5], row[6] = row[5] + 1, ended_ms
    end
  end
  reply.causes, reply.position = rows, position or false
end)
