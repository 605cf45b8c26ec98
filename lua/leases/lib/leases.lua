-- A lease is one slot of the budget. Its holder is written
--   <token> <started at> <worker> <mark> <entry>
-- The mark is "-", the job's progress, or "!" once the lease is spent: there is no job to settle, as it
-- has ended already or there never was one, but the slot is held until the work has stopped.
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

local find, format = string.find, string.format

-- Redis keeps a small sorted set as a flat list, which it scans twice for each new member. A member that
-- is too long for that list turns the set into a skip list until it is next empty. For a batch, that pays.
local LEAST_FOR_SKIP_LIST = 12

local leases = {}

local count

function leases.count()
  count = count or redis.call("ZCARD", keys.leases)
  return count
end

-- The token, start, worker, mark and entry.
function leases.read(holder)
  return string.match(holder, "^(%d+) (%d+) (%S+) (%S+) (.*)")
end

function leases.entry(holder)
  return (select(5, leases.read(holder)))
end

function leases.is_spent(holder)
  return find(holder, " ! ", 1, true) ~= nil
end

function leases.mark(id, holder, mark)
  local token, started, worker, _, entry = leases.read(holder)
  redis.call("HSET", keys.holders, id, table.concat({ token, started, worker, mark, entry }, " "))
end

-- For each id, its holder if the token beside it is the current one, else false. The clock plays no
-- part: a lease that has run out stands until it is recovered.
function leases.check(ids, tokens)
  local holders = #ids > 0 and redis.call("HMGET", keys.holders, unpack(ids)) or {}
  for i = 1, #ids do
    local holder = holders[i]
    holders[i] = holder and find(holder, tokens[i], 1, true) == 1 and holder
  end
  return holders
end

-- Never shortens a lease: its worker may not have heard that the setting was lowered.
function leases.extend(ids)
  local members, ends = {}, string.format("%d", clock.ms + profile.lease)
  for i = 1, #ids do
    members[2 * i - 1], members[2 * i] = ends, ids[i]
  end
  if #ids > 0 then
    local added = redis.call("ZADD", keys.leases, "GT", unpack(members))
    count = count and count + added
  end
end

-- Returns the holders, and the first of their consecutive tokens.
function leases.grant(ids, entries, worker, domain, mark)
  local first = profile.stamps(#ids)
  local middle = string.format(" %d %s %s ", clock.ms, worker, mark or "-")
  local long_member = #ids >= LEAST_FOR_SKIP_LIST and string.rep(" ", 65)
  if long_member then
    redis.call("ZADD", keys.leases, "0", long_member)
  end
  -- The lease is written first and removed last, so that recovery finds whatever half a script leaves.
  leases.extend(ids)
  if long_member then
    redis.call("ZREM", keys.leases, long_member)
  end
  local holders, fields = {}, {}
  for i = 1, #ids do
    local holder = format("%d", first + i - 1) .. middle .. entries[i]
    holders[i], fields[2 * i - 1], fields[2 * i] = holder, ids[i], holder
  end
  redis.call("HSET", keys.holders, unpack(fields))
  for i = 1, domain == "" and 0 or #ids do
    redis.call("ZADD", keys.seats, 0, "domain/" .. domain .. "/" .. ids[i])
  end
  return holders, first
end

-- Gives up the seats that a lease has in its domain, its key and its window. A plain lease has none.
function leases.leave_seats(id, holder)
  local entries, entry = require("lib.entries"), leases.entry(holder)
  local domain, key = entries.place(entry)
  if leases.is_spent(holder) and entries.term(entry, "window") then
    require("lib.windows").release(entry)
  end
  if leases.is_spent(holder) and entries.term(entry, "deadline") then
    require("lib.unreported").lease_ended(id)
  end
  if domain ~= "" then
    redis.call("ZREM", keys.seats, "domain/" .. domain .. "/" .. id)
  end
  if key ~= "" then
    require("lib.tenants").leave_seat(key, id)
  end
end

function leases.drop(ids)
  if #ids > 0 then
    redis.call("HDEL", keys.holders, unpack(ids))
    local removed = redis.call("ZREM", keys.leases, unpack(ids))
    count = count and count - removed
  end
end

return leases
