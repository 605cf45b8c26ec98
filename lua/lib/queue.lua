-- Choosing the jobs that start next, and putting jobs back.
local entries = require("lib.entries")
local history = require("lib.history")
local keys = require("lib.keys")
local parking = require("lib.parking")

-- One call returns about this much payload at most, though always one job.
local MAX_KIB = 8192
local MAX_PARKED = 500

local queue = {}

-- Removes up to `limit` jobs of the given tasks from the queue. Returns their entries, their ids and
-- how many jobs still wait that may be of those tasks.
function queue.take(tasks, limit)
  local taken, ids, kib = {}, {}, 0

  local function take(entry, id, size)
    kib = kib + size
    if #taken > 0 and kib > MAX_KIB then
      limit = #taken
      return false
    end
    taken[#taken + 1], ids[#ids + 1] = entry, id
    return true
  end

  -- Parked jobs were once the head of the queue, so they go first.
  local found, parked = parking.find(tasks, limit)
  for _, entry in ipairs(found) do
    local id, _, size = entries.read(entry)
    if not take(entry, id, size) then
      break
    end
  end
  if #taken > 0 then
    parking.remove(taken)
    parked = parked - #taken
  end

  local known, strangers = {}, {}
  for _, task in ipairs(tasks) do
    known[task] = true
  end
  local low, high = entries.range(entries.LANE)
  while #taken < limit and #strangers < MAX_PARKED do
    local page_size = #strangers == 0 and limit - #taken or MAX_PARKED - #strangers
    local page = redis.call("ZRANGEBYLEX", keys.queue, low, high, "LIMIT", 0, page_size)
    local last
    for _, entry in ipairs(page) do
      local id, task, size = entries.read(entry)
      if not known[task] then
        strangers[#strangers + 1] = entry
      elseif #taken == limit or not take(entry, id, size) then
        break
      end
      last = entry
    end
    if last then
      redis.call("ZREMRANGEBYLEX", keys.queue, low, "[" .. last)
    end
    if #page < page_size then
      break
    end
  end
  if #strangers > 0 then
    parking.add(strangers)
  end
  return taken, ids, parked + redis.call("ZCARD", keys.queue)
end

-- Returns a job to its old place, whatever max_queue says: it was accepted once. `reason` is
--   "released"   not the job's doing
--   "suspected"  its child crashed, and it may be innocent
--   "crashed"    it crashed its child, which counts
--   "lost"       its lease ran out, which counts too
function queue.put_back(entry, reason)
  redis.call("ZADD", keys.queue, 0, entry)
  if reason ~= "released" then
    local id = entries.read(entry)
    local past = history.read(id)
    if reason ~= "suspected" then
      past.crashes = past.crashes + 1
    end
    if reason ~= "lost" then
      past.alone = 1
    end
    history.write(id, past)
  end
end

return queue
