-- Counts each key's running and unfinished jobs, and says what its limits let start or be submitted.
local bulk = require("core.bulk")
local entries = require("jobs.lib.entries")
local heavy_jobs = require("queue.lib.heavy_jobs")
local key_limits = require("admission.lib.key_limits")
local key_times = require("admission.lib.key_times")
local key_weights = require("admission.lib.key_weights")
local turns = require("queue.lib.turns")

local key_counts = {}

-- "0" is the character after "/".
local function running(key)
  return redis.call("ZLEXCOUNT", keys.running, "[key/" .. key .. "/", "(key/" .. key .. "0")
end

-- How much more weight this key's cap lets start.
function key_counts.room(key)
  local budget = key_limits.budget(key)
  if not budget then
    return math.huge
  end
  local count = running(key)
  local room = budget - count - (count > 0 and key_limits.has_extras and key_weights.extra(key) or 0)
  return room > 0 and room or 0
end

-- How many jobs this key's rate and Throttled let start.
function key_counts.starts(key)
  return key_limits.is_timed and key ~= "" and key_times.starts(key) or math.huge
end

-- Whether all of a key's limits let a job of this weight start now. A new job gives its `domain`, and then leaves room
-- for heavy jobs in others.
function key_counts.may_start(key, weight, domain)
  local room = key_counts.room(key)
  local kept = domain and key_limits.has_extras and room < math.huge and heavy_jobs.ahead_of(domain, key) or 0
  return weight + kept <= room and key_counts.starts(key) > 0
end

local function running_members(job_keys, ids)
  local members = {}
  for i = 1, #ids do
    members[i] = "key/" .. job_keys[i] .. "/" .. ids[i]
  end
  return members
end

-- These jobs count against their keys' caps from now on. `weights` has those above 1, if there are any.
local function count_all_as_running(job_keys, ids, weights)
  bulk.add_all(keys.running, running_members(job_keys, ids))
  if weights then
    key_weights.add(job_keys, ids, weights)
  end
end

function key_counts.count_as_running(key, id, weight)
  count_all_as_running({ key }, { id }, weight and weight > 1 and { weight })
end

-- The same for jobs that start now, and so count against their keys' rates too.
function key_counts.count_starts(job_keys, ids, weights)
  count_all_as_running(job_keys, ids, weights)
  if key_limits.default_rate or key_limits.has_own then
    key_times.spend(job_keys)
  end
end

-- The same for one job, whose key may be "".
function key_counts.count_start(key, id, weight)
  if key ~= "" then
    key_counts.count_starts({ key }, { id }, weight > 1 and { weight })
  end
end

-- For jobs that have leases, it must come before those are dropped.
function key_counts.stop_counting(job_keys, ids)
  if #ids == 0 or redis.call("ZREM", keys.running, unpack(running_members(job_keys, ids))) == 0 then
    return
  end
  if key_limits.has_extras then
    key_weights.remove(job_keys, ids)
  end
  if (key_limits.default_budget or key_limits.has_own) and redis.call("EXISTS", keys.blocked) == 1 then
    turns.unblock_keys(job_keys)
  end
end

-- Under a cap of 1, a job that steps out of the queue keeps its key waiting, so that order holds.
function key_counts.hold_order(entry)
  local _, key = entries.place(entry)
  if key ~= "" and key_limits.budget(key) == 1 then
    key_counts.count_as_running(key, (entries.read(entry)))
  end
end

-- The second write keeps the hash quick to search.
function key_counts.count_new_job(key)
  if redis.call("HINCRBY", keys.key_jobs, key, "1") == 1 then
    bulk.set_fields(keys.key_jobs, { key, "1" })
  end
end

-- Changes how many unfinished jobs keys have: by `change` for each time that a key is listed.
function key_counts.count_jobs(job_keys, change)
  local changes, distinct, fields, idle = {}, {}, {}, {}
  for i = 1, #job_keys do
    local key = job_keys[i]
    if not changes[key] then
      distinct[#distinct + 1] = key
    end
    changes[key] = (changes[key] or 0) + change
  end
  local stored, format, last = bulk.call_with("HMGET", keys.key_jobs, distinct), string.format, 0
  for i = 1, #distinct do
    local key = distinct[i]
    local count = (stored[i] or 0) + changes[key]
    if count > 0 then
      fields[last + 1], fields[last + 2], last = key, format("%d", count), last + 2
    else
      idle[#idle + 1] = key
    end
  end
  bulk.set_fields(keys.key_jobs, fields)
  bulk.call_with("HDEL", keys.key_jobs, idle)
end

function key_counts.is_full(key)
  local max_queue = key ~= "" and key_limits.max_queue(key)
  return max_queue and max_queue <= (redis.call("HGET", keys.key_jobs, key) or 0) - running(key)
end

return key_counts
