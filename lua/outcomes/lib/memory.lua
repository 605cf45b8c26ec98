-- Keeps one profile's results from filling Redis. docs/operating/redis.md gives the rules.
--
-- `results:bytes` counts its large outcomes, and `streams:bytes` the items of its streams, which are results too. More
-- fields are there only while memory is short, so that scripts ask the server for its figures only then:
--   results:growth   by how many bytes a job's result has lately outgrown its arguments
--   results:full     set while submits are refused
--   streams:seen     what `streams:bytes` was when jobs last ended
local blobs = require("core.blobs")
local leases = require("leases.lib.leases")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local server = require("core.server")
local util = require("core.util")

-- Parts of the memory limit. From the first, memory is watched. From the second, values that have been read are
-- dropped, and jobs wait. From the third, workers keep large results back. From the last, submits are refused.
local WATCH, HOLD, KEEP_BACK, REFUSE = 0.5, 0.75, 0.8, 0.9
-- Jobs that start out of turn stop short of that.
local OUT_OF_TURN = 0.89
-- A profile whose results take less than these parts is not to blame, and is neither held nor refused.
local LEAST_TO_HOLD, LEAST_TO_REFUSE = 0.02, 0.25
-- About what Redis spends on a small job, or on a small outcome.
local OVERHEAD = 256
local MOST_DROPPED, MOST_DROPPED_BYTES = 500, 8388608
local MOST_RECOUNTED = 200

local memory = {}

local used, limit

local function large_bytes()
  return profile.counter("results:bytes") + profile.counter("streams:bytes")
end

local function own_bytes()
  local kept = redis.call("HLEN", keys.outcomes) - redis.call("ZCARD", keys.dead)
  return large_bytes() + OVERHEAD * kept
end

-- Returns whether there is a limit.
local function measure()
  if not limit then
    local info = server.info("memory")
    limit = server.number(info, "maxmemory")
    used = server.number(info, "used_memory") - server.number(info, "mem_not_counted_for_evict")
    -- A cache on the same server keeps it full, and gives way. Nothing tells how much is the cache's.
    if limit > 0 and string.find(info, "policy:volatile", 1, true)
      and string.find(server.info("keyspace"), "expires=%d%d%d") then
      used = math.min(used, 3 * own_bytes())
    end
  end
  return limit > 0
end

local function drop_read_values()
  local dropped, bytes = 0, 0
  for _, id in ipairs(redis.call("ZRANGE", keys.read, 0, MOST_DROPPED - 1)) do
    local size = outcomes.size_if_large(id)
    local head = size > 0 and outcomes.without_value(redis.call("HGET", keys.outcomes, id) or "")
    if head and #head < size then
      redis.call("HSET", keys.outcomes, id, head)
      blobs.delete("result", { id })
      dropped, bytes = dropped + 1, bytes + size - outcomes.size_if_large(id)
    end
    redis.call("ZREM", keys.read, id)
    if bytes >= MOST_DROPPED_BYTES then
      break
    end
  end
  used = used - bytes
  profile.add_to("results:bytes", -bytes)
  profile.count("results_dropped", dropped)
  profile.wake_needed = profile.wake_needed or dropped > 0
end

local function set(field, value)
  return value and redis.call("HSET", keys.state, field, value) or redis.call("HDEL", keys.state, field)
end

-- The bytes that results may still take before memory reaches this part of the limit.
local function spare(mark)
  if (profile.result_growth or 0) == 0 or not measure() then
    return math.huge
  end
  return math.max(mark * limit - used, LEAST_TO_HOLD * limit - large_bytes())
end

-- How many more jobs may start, if all that are running are to have space for their results too. If memory would
-- be short even without this profile's results, its queue may be the cause, and must be allowed to drain.
function memory.room()
  local bytes = spare(HOLD)
  if bytes == math.huge or used - large_bytes() > HOLD * limit then
    return math.huge
  end
  local running = redis.call("HLEN", keys.lease_records) - leases.count_in("*")
  return math.max(0, math.ceil(bytes / profile.result_growth) - running)
end

-- For how many jobs' results there is space, if callers wait for those jobs; see awaited.lua.
function memory.room_out_of_turn()
  return math.ceil(spare(OUT_OF_TURN) / math.max(1, profile.result_growth or 0))
end

function memory.has_room_for_awaited()
  return spare(REFUSE) > 0
end

-- Whether a group may gather more values, though they hold the profile back; see urgent_steps.lua.
function memory.has_room_for_groups()
  return spare(OUT_OF_TURN) > 0
end

-- Whether it is time to drop what nobody needs.
function memory.is_short()
  return profile.result_growth and measure() and used + profile.result_growth * profile.budget > HOLD * limit
end

-- The server's limit in bytes.
function memory.maximum()
  return measure() and limit or math.huge
end

-- Whether jobs wait to start, or their results wait in workers.
function memory.is_holding()
  return (memory.room() == 0 or spare(KEEP_BACK) < 1) and redis.call("EXISTS", keys.queue, keys.leases) > 0
end

-- By how many bytes storing a job's outcome of this size would grow memory.
function memory.growth_by(id, size)
  return size - redis.call("HSTRLEN", keys.jobs, id) - blobs.size("job " .. id) - OVERHEAD
end

-- How many bytes of large results workers may send, or false for any.
function memory.space_for_results()
  local bytes = spare(KEEP_BACK)
  return bytes < math.huge and math.max(0, math.floor(bytes))
end

-- The growth once `count` more jobs have ended. `large` has the size of each large outcome among them, whose
-- record must still be there. It rises at once, and halves with each job that grows nothing.
local function growth_after(large, count)
  local seen = count > 0 and redis.call("HGET", keys.state, "streams:seen")
  local grown = seen and math.max(0, profile.counter("streams:bytes") - seen) or 0
  for id, size in pairs(large) do
    grown = grown + memory.growth_by(id, size)
  end
  return math.floor(math.max(0, grown / math.max(1, count), (profile.result_growth or 0) * 0.5 ^ count))
end

-- The count can be too high after a script that was applied in part.
local function recount_if_few()
  if redis.call("HLEN", keys.outcomes) <= MOST_RECOUNTED then
    local bytes = 0
    for _, id in ipairs(redis.call("HKEYS", keys.outcomes)) do
      bytes = bytes + (redis.call("ZSCORE", keys.dead, id) and 0 or outcomes.size_if_large(id))
    end
    profile.add_to("results:bytes", bytes - profile.counter("results:bytes"))
  end
end

-- Looks at the server's memory, makes space if it is short, and notes how things stand for other scripts.
function memory.review(large, count)
  local growth = measure() and growth_after(large or {}, count or 0)
  if growth and used + growth * (redis.call("HLEN", keys.lease_records) + 1) > HOLD * limit then
    drop_read_values()
    if not count then
      recount_if_few()
    end
  end
  growth = growth and used + growth * profile.budget > WATCH * limit and growth or nil
  if growth or profile.result_growth then
    profile.result_growth = growth
    local is_full = growth and used > REFUSE * limit and own_bytes() > LEAST_TO_REFUSE * limit
    set("results:growth", growth and string.format("%d", growth))
    if count or not (growth and util.has(keys.state, "streams:seen")) then
      set("streams:seen", growth and string.format("%d", profile.counter("streams:bytes")))
    end
    if set("results:full", is_full and "1") == 1 and is_full then
      -- With no worker, only a producer's maintenance can lift this.
      profile.expect_maintenance(true)
    end
  end
end

return memory
