-- Chooses the jobs that start next.
local clock = require("lib.clock")
local entries = require("lib.entries")
local keys = require("lib.keys")
local profile = require("lib.profile")

-- One call returns about this much payload at most, though always one job.
local MAX_KIB = 8192
-- And it passes over at most this many jobs that cannot start here.
local MAX_PASSED = 200
-- Jobs that take turns cost several commands each.
local MAX_IN_TURNS = 100

-- Where a plain entry has its id, if that is of the usual length.
local ID_START, ID_END = 19, 32

local picking = {}

-- How many jobs might start on a worker with these tasks, given slots; and how many are queued for it,
-- capped keys included. `bare` says that no job is parked or has a key.
function picking.survey(tasks, domain, bare)
  local queued = entries.count(keys.queue, domain .. "/")
  if bare or redis.call("EXISTS", keys.parked, keys.key_jobs) == 0 then
    return queued, queued
  end
  local aside = redis.call("EXISTS", keys.parked) == 1 and require("lib.parking").count(tasks, domain) or 0
  local keyed = entries.count(keys.turns, domain .. "/") * (profile.key_budget or queued)
  local ready = math.min(queued, entries.count(keys.queue, entries.lane(domain, "")) + keyed)
  return ready + aside, queued + aside
end

-- Removes up to `limit` jobs of the given tasks from the queue. Returns their entries, their ids, how
-- many it passed over, and the size of their payloads in KiB.
function picking.take(tasks, domain, limit, bare)
  local taken, ids, kib, passed, known, plain_tails = {}, {}, 0, 0, {}, {}
  if limit == 0 then
    return taken, ids, passed, kib
  end
  for _, task in ipairs(tasks) do
    known[task], plain_tails[" " .. task .. " 0"] = true, true
  end

  -- Takes small plain jobs from the head of a page, without parsing them, and returns how many.
  local function take_plain(page)
    local sub, before = string.sub, #taken
    -- A page is sorted, so if both ends have the default priority, all have.
    if #page == 0 or sub(page[1], 1, 4) ~= entries.PLAIN or sub(page[#page], 1, 4) ~= entries.PLAIN then
      return 0
    end
    for i = 1, #page do
      local entry = page[i]
      if not plain_tails[sub(entry, ID_END + 1)] then
        return i - 1
      end
      taken[before + i], ids[before + i] = entry, sub(entry, ID_START, ID_END)
    end
    return #page
  end

  -- Reads the first `count` entries of a lane. Returns false once the lane is empty.
  local function take_from(key, count)
    local lane = entries.lane(domain, key)
    local page = entries.first(keys.queue, lane, count)
    local done = take_plain(page)
    local last = page[done]
    for i = done + 1, #page do
      local entry = page[i]
      local id, task, size = entries.read(entry)
      local has_terms = string.find(entry, "=", 1, true)
      local deadline = has_terms and entries.term(entry, "deadline")
      if deadline and tonumber(deadline) <= clock.ms then
        require("lib.endings").expire_waiting(entry)
        passed = passed + 1
      elseif not known[task] then
        require("lib.parking").add(entry)
        passed = passed + 1
      elseif #taken > 0 and kib + size > MAX_KIB then
        limit = #taken
        break
      else
        local leased = entry
        if has_terms and entries.term(entry, "window") == "open" then
          leased, size = require("lib.windows").freeze(entry)
        end
        kib = kib + size
        taken[#taken + 1], ids[#ids + 1] = leased, id
        if key ~= "" then
          require("lib.tenants").take_seat(key, id)
        end
      end
      last = entry
      if has_terms or string.find(entry, entries.PLAIN, 1, true) ~= 1 then
        redis.call("ZREM", keys.arrivals, entry)
      end
    end
    if last then
      redis.call("ZREMRANGEBYLEX", keys.queue, "[" .. lane, "[" .. last)
    end
    return #page == count
  end

  local plain = bare or redis.call("EXISTS", keys.parked, keys.turns) == 0
  if not plain and redis.call("EXISTS", keys.parked) == 1 then
    require("lib.parking").unpark(tasks, domain, math.min(limit, MAX_IN_TURNS))
  end

  -- With no keyed job waiting there are no turns to keep, and a batch costs two commands.
  if plain or #entries.first(keys.turns, domain .. "/", 1) == 0 then
    repeat
      local more = take_from("", limit - #taken)
    until not more or #taken == limit or passed >= MAX_PASSED
    return taken, ids, passed, kib
  end

  -- Jobs without a key take turns as if they shared one.
  local tenants = require("lib.tenants")
  tenants.refile(domain, "")
  limit = math.min(limit, MAX_IN_TURNS)
  while #taken < limit and passed < MAX_PASSED do
    local key, rivals = tenants.next(domain)
    if not key then
      break
    end
    local before, count = #taken, math.min(rivals and 1 or limit - #taken, tenants.room(key))
    if count == 0 or not take_from(key, count) then
      passed = passed + (#taken == before and 1 or 0)
    end
    tenants.refile(domain, key, #taken > before)
  end
  return taken, ids, passed, kib
end

return picking
