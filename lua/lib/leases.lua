-- A lease is one slot of the budget. Its holder is written
--   <token> <started at> <worker> <mark> <entry>
-- The mark is "-", the job's progress, or "!" once the lease is spent: there is no job to settle, as it
-- has ended already or there never was one, but the slot is held until the work has stopped.
local clock = require("lib.clock")
local keys = require("lib.keys")
local profile = require("lib.profile")

local find, format = string.find, string.format

local REPRIEVE_MS = 5000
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
  local holders, fields = {}, {}
  for i = 1, #ids do
    local id, holder = ids[i], format("%d", first + i - 1) .. middle .. entries[i]
    holders[i], fields[2 * i - 1], fields[2 * i] = holder, id, holder
    if domain ~= "" then
      redis.call("ZADD", keys.seats, 0, "domain/" .. domain .. "/" .. id)
    end
  end
  redis.call("HSET", keys.holders, unpack(fields))
  local long_member = #ids >= LEAST_FOR_SKIP_LIST and string.rep(" ", 65)
  if long_member then
    redis.call("ZADD", keys.leases, "0", long_member)
  end
  leases.extend(ids)
  if long_member then
    redis.call("ZREM", keys.leases, long_member)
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
  if domain ~= "" then
    redis.call("ZREM", keys.seats, "domain/" .. domain .. "/" .. id)
  end
  if key ~= "" then
    require("lib.tenants").leave_seat(key, id)
  end
end

function leases.drop(ids)
  if #ids > 0 then
    local removed = redis.call("ZREM", keys.leases, unpack(ids))
    count = count and count - removed
    redis.call("HDEL", keys.holders, unpack(ids))
  end
end

-- Where work runs on through an outage, its worker must get the time to reconnect. So a lease that is
-- found to have run out is extended once. The half millisecond marks that.
local function without_reprieved(ids)
  local rest = {}
  for _, id in ipairs(ids) do
    if tonumber(redis.call("ZSCORE", keys.leases, id)) % 1 == 0 then
      redis.call("ZADD", keys.leases, format("%d.5", clock.ms + REPRIEVE_MS), id)
    else
      rest[#rest + 1] = id
    end
  end
  return rest
end

-- Frees up to `limit` leases that have run out, and puts their jobs back. Returns how many.
function leases.recover(limit)
  local ids = require("lib.due")(keys.leases, clock.ms, limit)
  if #ids > 0 and redis.call("HGET", keys.state, "on_outage") == "finish" then
    ids = without_reprieved(ids)
  end
  for i, holder in ipairs(#ids > 0 and redis.call("HMGET", keys.holders, unpack(ids)) or {}) do
    leases.leave_seats(ids[i], holder)
    if not leases.is_spent(holder) then
      require("lib.history").add(ids[i], { crashes = 1 })
      require("lib.queue").add(leases.entry(holder))
      if require("lib.entries").term(holder, "window") then
        require("lib.windows").note_stuck(leases.entry(holder))
      end
    end
    profile.stirred = true
  end
  leases.drop(ids)
  profile.count("leases_lost", #ids)
  return #ids
end

return leases
