-- Extends leases, and notes their jobs' progress.
--
-- Lists  ids, tokens, progress   1,000 at most. The progress is "-" for none.
-- Reply  lease_ms
--        lost                    the tokens that no longer hold their lease
--        ended                   those that do, and have no unfinished job
-- Cost   O(leases * log budget)
local clock = require("core.clock")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local script = require("core.script")

-- A job that still has its slot after this long has nothing reserved behind it.
local RESERVING_MS = 100

local ids, tokens, progress = lists.ids, lists.tokens, lists.progress

return script.write(function()
  local held, lost, ended = {}, {}, {}
  for i, record in ipairs(leases.check(ids, tokens)) do
    local lease = record and leases.read(ids[i], record)
    held[#held + 1] = lease and ids[i] or nil
    if not lease then
      lost[#lost + 1] = tokens[i]
    elseif not lease.has_job then
      ended[#ended + 1] = tokens[i]
    elseif progress[i] ~= "-" and progress[i] ~= lease.progress then
      leases.update(lease, "progress", progress[i])
    end
    if lease and lease.state == "reserving" and clock.ms - lease.started > RESERVING_MS then
      leases.update(lease, "state", "running")
    end
  end
  leases.extend(held)
  reply.lease_ms, reply.lost, reply.ended = profile.lease, lost, ended
end)
