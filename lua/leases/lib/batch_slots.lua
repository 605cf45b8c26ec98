-- Counts the leases that take no slot of their own, since they are in that of a batch.
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local util = require("core.util")

local MOST_SLOTS = 500

local batch_slots = {}

local by_domain = {}

local from, to = util.range("slot/")
for _ = 1, MOST_SLOTS do
  local member = redis.call("ZRANGEBYLEX", keys.running, from, to, "LIMIT", "0", "1")[1]
  if not member then
    break
  end
  local slot, id = string.match(member, "^(.*/)(.*)")
  local others = util.count(keys.running, slot) - 1
  local lease = others > 0 and leases.find(id)
  if lease then
    local domain = entries.place(lease.entry)
    by_domain[domain] = (by_domain[domain] or 0) + others
  end
  from = select(2, util.range(slot))
end

-- How many more leases than slots the domain's batches have.
function batch_slots.extra_leases(domain)
  return by_domain[domain] or 0
end

return batch_slots
