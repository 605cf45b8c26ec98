-- Tells a worker which of the results that it has kept back for lack of memory it may send now.
--
-- Lists  ids, tokens, sizes   1,000 at most
-- Reply  space                the bytes that there is space for, or nil for any
--        urgent               the tokens of the jobs that must not wait
-- Cost   O(jobs * log budget)
local admission = require("admission.lib.admission")
local awaited = require("outcomes.lib.awaited")
local entries = require("jobs.lib.entries")
local group_steps = require("flows.lib.group_steps")
local leases = require("leases.lib.leases")
local memory = require("outcomes.lib.memory")
local script = require("core.script")

local ids, tokens, sizes = lists.ids, lists.tokens, lists.sizes

return script.write(function()
  memory.review()
  local urgent = {}
  for i, record in ipairs(leases.check(ids, tokens)) do
    local lease = record and leases.read(ids[i], record)
    if not lease or not lease.has_job or awaited.has(ids[i]) or entries.option(lease.entry, "step")
      or memory.growth_by(ids[i], sizes[i]) <= 0 then
      urgent[#urgent + 1] = tokens[i]
    end
  end
  -- A job that a caller waits for may need one of their slots.
  if #urgent == 0 and admission.free_budget() == 0 and (awaited.any_queued() or group_steps.any_awaited()) then
    urgent[1] = tokens[1]
  end
  reply.space, reply.urgent = memory.space_for_results(), urgent
end)
