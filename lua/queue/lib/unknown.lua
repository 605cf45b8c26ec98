-- Where a job waits for a worker with other code: after one that does not know its task found it at the head of the
-- queue, or after one whose code could not take its arguments refused it.
--
-- Jobs wait in groups. A group's name is the task's or, for jobs that were refused, "~<task>~<versions>", as in
-- attempts.lua. Each group is one range, so workers find what they can run without reading past what they cannot.
-- `tasks` is the list of those that a worker knows, which may also have the `code_version` of that worker.
local attempts = require("jobs.lib.attempts")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local key_counts = require("admission.lib.key_counts")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local terminate = require("jobs.lib.terminate")
local util = require("core.util")

-- A job that so many versions have refused forgets them, and goes back to the queue after a delay.
local MOST_VERSIONS = 8
local FORGOTTEN_DELAY_MS = 60000
-- One call looks at about this many groups for those of refused jobs.
local MOST_GROUPS = 1000

local unknown = {}

-- Also returns when the job was first refused, if it was.
local function group_of(entry)
  local id, task = entries.read(entry)
  local past = attempts.read(id)
  return past.refused_by == "" and task or "~" .. task .. "~" .. past.refused_by, past.refused_since
end

-- A version is "<code>@<when its worker started>", or any word without the "@". A refusal stands for the workers with
-- that code that had started by then. A later one tries again, since its host or its packages may differ.
local function read_version(version)
  local code, started = string.match(version, "^([^@]*)@?(%d*)")
  return code, tonumber(started) or 0
end

local function has_refused(version, versions)
  local code, started = read_version(version)
  for other in string.gmatch(versions, "[^~]+") do
    local its_code, its_start = read_version(other)
    if its_code == code and its_start >= started then
      return true
    end
  end
  return false
end

function unknown.add(entry)
  local group, refused_since = group_of(entry)
  redis.call("ZADD", keys.unknown, 0, group .. " " .. entry)
  redis.call("ZADD", keys.unknown_since, refused_since or clock.ms, entry)
  redis.call("ZADD", keys.unknown_tasks, "NX", 0, group)
  key_counts.hold_order(entry)
end

-- For a job whose lease is about to be dropped. `report` is the error that says why this version refused it.
function unknown.add_refused(entry, version, report)
  local id = entries.read(entry)
  local versions, kept = attempts.read(id).refused_by, { version }
  for other in string.gmatch(versions, "[^~]+") do
    kept[#kept + 1] = read_version(other) ~= read_version(version) and other or nil
  end
  table.sort(kept)
  local is_known = has_refused(version, versions)
  local is_too_long = not is_known and #kept > MOST_VERSIONS
  versions = is_known and versions or is_too_long and "" or table.concat(kept, "~") .. "~"
  attempts.add(id, { refused_by = versions, error = report })
  if is_too_long then
    key_counts.hold_order(entry)
    queue.delay(entry, clock.ms + FORGOTTEN_DELAY_MS)
  else
    unknown.add(entry)
    profile.publish("wake", "")
  end
end

function unknown.remove(entry, group)
  group = group or (group_of(entry))
  local range = group .. " " .. entries.place(entry) .. "/"
  redis.call("ZREM", keys.unknown, group .. " " .. entry)
  redis.call("ZREM", keys.unknown_since, entry)
  if #util.first(keys.unknown, range, 1) == 0 then
    redis.call("HDEL", keys.state, "unknown:" .. range)
    if #util.first(keys.unknown, group .. " ", 1) == 0 then
      redis.call("ZREM", keys.unknown_tasks, group)
    end
  end
end

-- The groups whose jobs this worker may be able to run.
local function groups_for(tasks)
  local found, known = {}, {}
  for i, seen in ipairs(#tasks > 0 and redis.call("ZMSCORE", keys.unknown_tasks, unpack(tasks)) or {}) do
    known[tasks[i]], found[#found + 1] = true, seen and tasks[i] or nil
  end
  if tasks.code_version and #util.first(keys.unknown, "~", 1) > 0 then
    local scanned = redis.call("ZSCAN", keys.unknown_tasks, 0, "MATCH", "~*", "COUNT", MOST_GROUPS)[2]
    for i = 1, #scanned, 2 do
      local task, versions = string.match(scanned[i], "^~([^~]*)~(.*)")
      found[#found + 1] = known[task] and not has_refused(tasks.code_version, versions) and scanned[i] or nil
    end
  end
  return found
end

-- The ranges that may hold jobs for this worker in this domain. It notes that a worker may be able to run them.
local function ranges(tasks, domain)
  local found = groups_for(tasks)
  for i, group in ipairs(found) do
    redis.call("ZADD", keys.unknown_tasks, clock.ms, group)
    found[i] = group .. " " .. domain .. "/"
  end
  return found
end

function unknown.count(tasks, domain)
  local total = 0
  for _, range in ipairs(ranges(tasks, domain)) do
    total = total + util.count(keys.unknown, range)
  end
  return total
end

-- Returns about `limit` jobs of these tasks to the queue. Keys take turns here too: one job a subqueue, from
-- where the last call stopped.
function unknown.requeue(tasks, domain, limit)
  local found = ranges(tasks, domain)
  for _, range in ipairs(found) do
    local low, high = util.range(range)
    for _ = 1, math.ceil(limit / #found) do
      local from = redis.call("HGET", keys.state, "unknown:" .. range) or low
      local text = redis.call("ZRANGEBYLEX", keys.unknown, from, high, "LIMIT", 0, 1)[1]
        or util.first(keys.unknown, range, 1)[1]
      if not text then
        break
      end
      local group, entry = string.match(text, "^(%S+) (.*)")
      local _, key = entries.place(entry)
      redis.call("HSET", keys.state, "unknown:" .. range, select(2, util.range(range .. key .. "/")))
      unknown.remove(entry, group)
      queue.add(entry)
    end
  end
end

-- Fails up to `limit` jobs that no worker could run for `age_ms`. Returns how many, and whether more may be due.
function unknown.give_up(age_ms, limit)
  local old, given_up, kib = util.due(keys.unknown_since, clock.ms - age_ms, limit), 0, 0
  for _, entry in ipairs(old) do
    local group, task = group_of(entry), select(2, entries.read(entry))
    local known_at = tonumber(redis.call("ZSCORE", keys.unknown_tasks, group))
    if known_at > clock.ms - age_ms and group == task then
      redis.call("ZADD", keys.unknown_since, known_at, entry)
    elseif kib <= terminate.STEP_KIB then
      local error_type, message = "UnknownTask", "for a day, no worker knew a task named '" .. task .. "'"
      if group ~= task then
        error_type, message = "BadArguments", "for a day, no worker's code could take the job's arguments"
      end
      kib, given_up = kib + terminate.stop(entry, nil, "failed", error_type, message), given_up + 1
    end
  end
  outcomes.commit()
  return given_up, #old == limit or kib > terminate.STEP_KIB
end

return unknown
