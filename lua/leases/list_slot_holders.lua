-- Reads a page of the slot() holders.
--
-- Args   after    the id of the last one on the page before, or ""
--        limit
-- Reply  found    for each: its lease's id, the name of its process, its weight, and when it took the slot
-- Cost   O(limit + log leases)
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local script = require("core.script")
local util = require("core.util")

local PREFIX = "domain/*/"

return script.read(function()
  local found, from, to = {}, "(" .. PREFIX .. args.after, select(2, util.range(PREFIX))
  for _, member in ipairs(redis.call("ZRANGEBYLEX", keys.running, from, to, "LIMIT", 0, args.limit)) do
    local lease = leases.find(string.sub(member, #PREFIX + 1))
    if lease then
      found[#found + 1] = { lease.id, lease.worker, entries.weight(lease.entry), lease.started }
    end
  end
  reply.found = found
end)
