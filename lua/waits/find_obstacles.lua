-- Says of each job which leases keep it from ending, if enough of their holders seem to be waiting too. It only counts
-- their records, so a caller that gets an obstacle must read them with list_holders.lua. A rate, a quota and Throttled
-- are no obstacles, since time ends those waits.
--
-- Args   everyone_waits   1 to take it that every holder waits
-- Lists  ids              500 at most. "" stands for room in the queue, and "*<resources>" for a slot().
-- Reply  obstacles        for each id, "" if it has ended or may move on by itself, or else
--                           flow/<ref>         it is a flow, so its steps must be asked about
--                           job/<id>           it is running
--                           key/<key>          its key's cap has too little room
--                           budget/            the budget has
--                           workers/<domain>   the budget has room, but its domain's workers may have no free slot
--                         "key" and "budget" are followed by the most that their leases may weigh, and the room needed.
-- Cost   O(ids * log backlog + domains)
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local key_counts = require("admission.lib.key_counts")
local key_limits = require("admission.lib.key_limits")
local leases = require("leases.lib.leases")
local needed_room = require("waits.lib.needed_room")
local profile = require("core.profile")
local resources = require("admission.lib.resources")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

local everyone_waits = args.everyone_waits == "1"

local function is_waiting(id)
  return everyone_waits or util.has(keys.waits, id)
end

local function could_wait(holders)
  return holders > 0 and (everyone_waits or redis.call("HLEN", keys.waits) >= holders)
end

local function key_obstacle(domain, key, weight)
  local needed = math.max(weight, needed_room.in_subqueue(domain, key))
  if key_counts.room(key) >= needed then
    return nil
  end
  -- Under a cap of 1, a job that waits for a retry holds its key without a lease.
  local prefix, cap = "key/" .. key .. "/", key_limits.budget(key)
  local may_be_stuck = needed > 1 and could_wait(1)
    or is_waiting(string.sub(util.first(keys.running, prefix, 1)[1], #prefix + 1))
  return may_be_stuck and string.format("key/%s %d %d", key, cap - needed, needed)
end

local function budget_obstacle(needed)
  local most = profile.budget - needed
  -- An adaptive budget is about to rise for a job that is heavier than it is.
  return most >= 0 and profile.usage > most and could_wait(util.count(keys.running, "slot/") > 0 and 1 or most + 1)
    and string.format("budget/ %d %d", most, needed)
end

local function workers_obstacle(domain)
  return not profile.paused and tonumber(redis.call("ZSCORE", keys.domains, domain) or 0) > clock.ms
    and could_wait(leases.count_in(domain)) and "workers/" .. domain
end

local by_kind_of_job = {}

local function queued_obstacle(entry)
  local domain, key, priority = entries.place(entry)
  local text = select(4, entries.read(entry))
  -- A job that is too large for a limit waits for an operator, and not for any lease.
  if text ~= "" and resources.over_limit_with(text, key) then
    return nil
  end
  local weight = entries.weight(entry)
  local kind = entries.subqueue(domain, key) .. priority .. weight
  by_kind_of_job[kind] = by_kind_of_job[kind] or key ~= "" and key_obstacle(domain, key, weight)
    or budget_obstacle(math.max(weight, needed_room.ahead_of_job(domain, priority))) or workers_obstacle(domain) or ""
  return by_kind_of_job[kind]
end

-- Any job that leaves the queue makes room. So a deadline does, and so may another domain, or another key.
local function room_obstacle()
  if redis.call("EXISTS", keys.deadlines) == 1 then
    return nil
  end
  local domains = util.domains(keys.queue, "")
  local first = domains()
  local only = not domains() and first
  return budget_obstacle(only and needed_room.ahead_of_job(only, "ff") or 1) or only and workers_obstacle(only)
end

local function obstacle(id)
  if string.sub(id, 1, 1) == "*" then
    return budget_obstacle(math.max(entries.weight_in(string.sub(id, 2)), needed_room.ahead_of_slot()))
  elseif id == "" then
    return room_obstacle()
  end
  local entry, lease = terminate.find(id)
  if not entry or redis.call("ZSCORE", keys.deadlines, id) then
    return nil
  elseif entries.option(entry, "flow") then
    return "flow/" .. entries.option(entry, "flow")
  elseif lease then
    return not lease.is_reserved and is_waiting(id) and "job/" .. id
  end
  return (redis.call("ZSCORE", keys.queue, entry) or redis.call("ZSCORE", keys.pending, entry))
    and queued_obstacle(entry)
end

return script.read(function()
  local found = {}
  for i, id in ipairs(lists.ids) do
    found[i] = obstacle(id) or ""
  end
  reply.obstacles = found
end)
