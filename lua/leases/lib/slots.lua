-- What a lease takes up beside its record: a slot that it shares or that weighs more than 1, and its domain's share.
--
-- `running` indexes leases for counting, as "domain/<domain>/<id>", "key/<key>/<id>" and "slot/<slot>/<id>". A plain
-- job in a slot of its own has no member there. slot() holders are in the domain "*".
local bulk = require("core.bulk")
local entries = require("jobs.lib.entries")
local hooks = require("jobs.lib.hooks")
local profile = require("core.profile")
local turns = require("queue.lib.turns")
local unreported = require("outcomes.lib.unreported")
local util = require("core.util")

local slots = {}

-- What the next commit takes out of `running`.
local domain_members, job_keys, keyed_ids = {}, {}, {}

local function is_named(slot)
  return slot ~= "-" and slot ~= "plain"
end

-- Fills slots with the batch's jobs in turn, and returns each job's slot if that needs a name: its first token.
function slots.fill(batch, first_token)
  local names, per_slot = {}, batch.per_slot or 1
  for start = 1, #batch.ids, per_slot do
    local count = math.min(per_slot, #batch.ids - start + 1)
    local weight = batch.weights and batch.weights[(start - 1) / per_slot + 1] or 1
    local slot = count + weight > 2 and string.format("%d/%d", first_token + start - 1, weight) or nil
    for i = start, start + count - 1 do
      names[i] = slot
    end
    profile.usage = profile.usage + weight - count
  end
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
    if is_named(names[i] or "-") then
      members[#members + 1] = "slot/" .. names[i] .. "/" .. id
    end
  end
  bulk.add_all(keys.running, members)
end

local function leave_slot(lease)
  local prefix = "slot/" .. lease.slot .. "/"
  if redis.call("ZREM", keys.running, prefix .. lease.id) == 1 then
    -- Dropping the lease takes 1 off. The slot's weight goes with its last lease.
    local is_last = #util.first(keys.running, prefix, 1) == 0
    profile.usage = profile.usage + 1 - (is_last and string.match(lease.slot, "%d+$") or 0)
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
  if is_named(lease.slot) then
    leave_slot(lease)
  end
  slots.unindex(lease.id, entries.place(lease.entry))
end

function slots.commit()
  bulk.call_with("ZREM", keys.running, domain_members)
  if #keyed_ids > 0 then
    turns.stop_counting(job_keys, keyed_ids)
  end
  domain_members, job_keys, keyed_ids = {}, {}, {}
end

return slots
