-- The stages of the upgrade that walk over a sorted set. Each returns whether it has reached the end.
--
-- No member changes its rank during the upgrade. So the rank in `upgrade:rank` holds good for the next client, and
-- after a restart or a failover, as the cursor of a scan would not.
local entries = require("jobs.lib.entries")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local unknown_turns = require("queue.lib.unknown_turns")
local util = require("core.util")

-- A step looks at about this many jobs. A page is small, since one member may name hundreds of them.
local STEP = 500
local PAGE = 16
-- Scripts gave windows ids of this length, and clients gave all other jobs shorter ones.
local WINDOW_ID_LENGTH = 20
-- No entry is longer than this.
local LONGEST_ENTRY = 8192
-- The client is given windows of about this size in all.
local STEP_BYTES = 262144

local walks = {}

-- `visit` returns how many jobs it looked at, and whether the next step must come back to this member. Returns the
-- rank to go on from, and whether that is the end.
local function walk(zset, visit)
  local rank, work, return_to = tonumber(redis.call("HGET", keys.state, "upgrade:rank")), 0, nil
  while work < STEP do
    local page = redis.call("ZRANGE", zset, rank, rank + PAGE - 1)
    if #page == 0 then
      return return_to or rank, not return_to
    end
    for i = 1, #page do
      if work < STEP then
        local looked_at, must_return = visit(page[i])
        return_to = return_to or must_return and rank
        rank, work = rank + 1, work + looked_at
      end
    end
  end
  return return_to or rank, false
end

-- Format 1 kept no count of the memory that results take.
function walks.count_results()
  local bytes = 0
  local rank, is_complete = walk(keys.expiry, function(batch)
    local ids = util.words(batch)
    for _, id in ipairs(ids) do
      local size = redis.call("HSTRLEN", keys.outcomes, id)
      bytes = bytes + (size >= outcomes.LARGE and size or 0)
    end
    return #ids
  end)
  -- In one command, so that half a script counts nothing twice.
  redis.call("HSET", keys.state, "upgrade:rank", rank,
    "results:bytes", string.format("%d", profile.counter("results:bytes") + bytes))
  return is_complete
end

-- An expired job was listed as "<id> told" once a caller had run its on_error.
function walks.convert_unreported()
  local rank, is_complete = walk(keys.unreported, function(member)
    local id = string.match(member, "^(%S+) told$")
    if id then
      redis.call("ZADD", keys.on_error_taken, 0, id)
      redis.call("ZADD", keys.unreported, redis.call("ZSCORE", keys.unreported, member), id)
      redis.call("ZREM", keys.unreported, member)
    end
    return id and 4 or 1
  end)
  redis.call("HSET", keys.state, "upgrade:rank", rank)
  return is_complete
end

-- Format 1 kept no turns for the jobs of unknown tasks. Each subqueue gets the place of its oldest job.
function walks.give_turns()
  local rank, is_complete = walk(keys.unknown, function(member)
    local line, key = string.match(member, "^([^/]*)/([^/]*)")
    unknown_turns.update(line, key, member)
    return 4
  end)
  redis.call("HSET", keys.state, "upgrade:rank", rank)
  return is_complete
end

-- The size of a window's record if its items are still inside it; else 0. One that has not taken any ends at its entry.
local function unconverted_size(id)
  local size = #id == WINDOW_ID_LENGTH and not util.has(keys.windows, id) and redis.call("HSTRLEN", keys.jobs, id) or 0
  local is_empty = size > 0 and size <= LONGEST_ENTRY
    and string.find(redis.call("HGET", keys.jobs, id), "\n", 1, true) == size
  return is_empty and 0 or size
end

-- Lists windows for the client to convert. A member of `zset` is an entry, or ids.
function walks.find_windows(zset)
  if not util.has(keys.state, "windows:items") then
    return true
  end
  local found, bytes = reply.windows, 0
  local rank, is_complete = walk(zset, function(member)
    local ids = string.find(member, "/", 1, true) and { (entries.read(member)) } or util.words(member)
    local work, has_any = 0, false
    for _, id in ipairs(ids) do
      local size = unconverted_size(id)
      if size > 0 and (#found == 0 or bytes + size <= STEP_BYTES) then
        found[#found + 1], bytes = id, bytes + size
      end
      work, has_any = work + (#id == WINDOW_ID_LENGTH and 3 or 1), has_any or size > 0
    end
    return work, has_any
  end)
  redis.call("HSET", keys.state, "upgrade:rank", rank)
  return is_complete
end

return walks
