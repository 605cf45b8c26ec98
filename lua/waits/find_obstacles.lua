-- Says of each job which leases keep it from ending, if all of their holders seem to be waiting too. It only counts
-- their records, so a caller that gets an obstacle must read them with list_holders.lua.
--
-- Args   everyone_waits   1 to take it that every holder waits
-- Lists  ids              500 at most. "" stands for room in the queue, and "*" for a slot().
-- Reply  obstacles        for each id, "" if it has ended or may move on by itself, or else
--                           flow/<ref>         it is a flow, so its steps must be asked about
--                           job/<id>           it is running
--                           key/<key>          its key is at key_budget
--                           budget/            the budget is full
--                           workers/<domain>   the budget has room, but its domain's workers may have no free slot
-- Cost   O(ids * log backlog)
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local leases = require("leases.lib.leases")
local profile = require("core.profile")
local script = require("core.script")
local terminate = require("jobs.lib.terminate")
local turns = require("queue.lib.turns")
local util = require("core.util")

local everyone_waits = args.everyone_waits == "1"

local function is_waiting(id)
  return everyone_waits or util.has(keys.waits, id)
end

local function could_all_wait(holders)
  return holders > 0 and (everyone_waits or redis.call("HLEN", keys.waits) >= holders)
end

local function key_obstacle(key)
  if turns.room(key) > 0 then
    return nil
  end
  -- Under key_budget 1, a job that waits for a retry holds its key without a lease.
  local prefix = "key/" .. key .. "/"
  return is_waiting(string.sub(util.first(keys.running, prefix, 1)[1], #prefix + 1)) and "key/" .. key
end

local function budget_obstacle()
  return profile.usage >= profile.budget and could_all_wait(redis.call("ZCARD", keys.leases)) and "budget/"
end

local function workers_obstacle(domain)
  return not profile.paused and tonumber(redis.call("ZSCORE", keys.domains, domain) or 0) > clock.ms
    and could_all_wait(leases.count_in(domain)) and "workers/" .. domain
end

local by_subqueue = {}

local function queued_obstacle(entry)
  local domain, key = entries.place(entry)
  local name = entries.subqueue(domain, key)
  by_subqueue[name] = by_subqueue[name] or key_obstacle(key) or budget_obstacle() or workers_obstacle(domain) or ""
  return by_subqueue[name]
end

-- Any job that leaves the queue makes room. So a deadline does, and so may another domain, or another key.
local function room_obstacle()
  if redis.call("EXISTS", keys.deadlines) == 1 then
    return nil
  end
  local domains = util.domains(keys.queue, "")
  local only = domains()
  return budget_obstacle() or only and not domains() and workers_obstacle(only)
end

local function obstacle(id)
  if id == "*" then
    return budget_obstacle()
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
