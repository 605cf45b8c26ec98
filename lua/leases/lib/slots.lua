-- What a lease takes up beside its record: a slot that it shares or that weighs more than 1, and its domain's share.
--
-- `running` indexes leases for counting, as "domain/<domain>/<id>", "key/<key>/<id>" and "slot/<slot>/<id>". A plain
-- job in a slot of its own has no member there. slot() holders are in the domain "*".
local bulk = require("core.bulk")
local entries = require("jobs.lib.entries")
local hooks = require("jobs.lib.hooks")
local key_counts = require("admission.lib.key_counts")
local profile = require("core.profile")
local unreported = require("outcomes.lib.unreported")
local util = require("core.util")

local slots = {}

-- What the next commit takes out of `running`.
local domain_members, job_keys, keyed_ids = {}, {}, {}

function slots.is_named(slot)
  return slot ~= "-" and slot ~= "plain"
end

-- Names the slots that resources.take has given a claim's jobs, after their first tokens. Returns each job's, if it
-- needs one.
function slots.fill(claim, first_token)
  local names = {}
  for i, slot in pairs(claim.slots) do
    slot.first = math.min(i, slot.first or i)
  end
  for i, slot in pairs(claim.slots) do
    names[i] = slot.count + slot.weight > 2 and string.format("%d/%d", first_token + slot.first - 1, slot.weight) or nil
  end
  profile.usage = profile.usage + (claim.extra_weight or 0)
  return names
end

local function domain_member(domain, id)
  return "domain/" .. domain .. "/" .. id
end

-- Adds leases to `running`, other than under their keys. `names` has the slots of any of them.
function slots.index(ids, domain, names)
  local members = {}
  for i, id in ipairs(ids) do
    if domain ~= "" then
      members[#members + 1] = domain_member(domain, id)
    end
    if slots.is_named(names[i] or "-") then
      members[#members + 1] = "slot/" .. names[i] .. "/" .. id
    end
  end
  bulk.add_all(keys.running, members)
end

function slots.weight(lease)
  return slots.is_named(lease.slot) and string.match(lease.slot, "%d+$") + 0 or 1
end

-- Takes a lease out of its named slot.
function slots.leave(lease)
  local prefix = "slot/" .. lease.slot .. "/"
  if redis.call("ZREM", keys.running, prefix .. lease.id) == 1 then
    -- Dropping the lease takes 1 off. The slot's weight goes with its last lease.
    local is_last = #util.first(keys.running, prefix, 1) == 0
    profile.usage = profile.usage + 1 - (is_last and slots.weight(lease) or 0)
  end
end

-- Has the commit take a lease out of `running` under its domain and its key.
function slots.unindex(id, domain, key)
  if domain ~= "" then
    domain_members[#domain_members + 1] = domain_member(domain, id)
  end
  if key ~= "" then
    local number = #keyed_ids + 1
    job_keys[number], keyed_ids[number] = key, id
  end
end

-- This and a commit must come before a lease is dropped, unless it is that of a plain job in a slot of its own.
function slots.vacate(lease)
  if not lease.has_job then
    hooks.on_stopped(lease.entry)
  end
  if lease.state == "expired" and util.has(keys.outcomes, lease.id) then
    unreported.add(lease.id)
  end
  if slots.is_named(lease.slot) then
    slots.leave(lease)
  end
  slots.unindex(lease.id, entries.place(lease.entry))
end

function slots.commit()
  bulk.call_with("ZREM", keys.running, domain_members)
  if #keyed_ids > 0 then
    key_counts.stop_counting(job_keys, keyed_ids)
  end
  domain_members, job_keys, keyed_ids = {}, {}, {}
end

return slots
