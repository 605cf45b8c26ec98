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
local turns = require("queue.lib.turns")
local unknown_turns = require("queue.lib.unknown_turns")
local util = require("core.util")

-- A job that so many versions have refused forgets them, and goes back to the queue after a delay.
local MOST_VERSIONS = 8
local FORGOTTEN_DELAY_MS = 60000
-- One call looks at about this many groups for those of refused jobs.
local MOST_GROUPS = 1000
-- And it returns about this many jobs to the queue at most, since each costs several commands.
local MOST_REQUEUED = 100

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
  local domain, key = entries.place(entry)
  unknown_turns.update(group .. " " .. domain, key, turns.find(domain, key))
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

-- With `uses_turn`, the next job of its subqueue waits behind the others of the group.
function unknown.remove(entry, group, uses_turn)
  group = group or (group_of(entry))
  local domain, key = entries.place(entry)
  redis.call("ZREM", keys.unknown, group .. " " .. entry)
  redis.call("ZREM", keys.unknown_since, entry)
  unknown_turns.update(group .. " " .. domain, key, nil, uses_turn)
  if #util.first(keys.unknown, group .. " ", 1) == 0 then
    redis.call("ZREM", keys.unknown_tasks, group)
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

-- The lines that may hold jobs for this worker in this domain. It notes that a worker may be able to run them.
local function lines_for(tasks, domain)
  local found = groups_for(tasks)
  for i, group in ipairs(found) do
    redis.call("ZADD", keys.unknown_tasks, clock.ms, group)
    found[i] = group .. " " .. domain
  end
  return found
end

function unknown.count(tasks, domain)
  local total = 0
  for _, line in ipairs(lines_for(tasks, domain)) do
    total = total + util.count(keys.unknown, line .. "/")
  end
  return total
end

-- Returns a line's jobs to the queue in turn, until `wanted` of them may start or it has looked at `most` turns. It
-- adds the turns that they had to `used`.
local function requeue_line(line, wanted, most, used)
  local is_blocked = {}
  for turn, key in unknown_turns.each(line) do
    local text = not is_blocked[key] and util.first(keys.unknown, entries.subqueue(line, key), 1)[1]
    if text then
      local group, entry = string.match(text, "^(%S+) (.*)")
      unknown.remove(entry, group, true)
      queue.add(entry)
      used[#used + 1] = { key = key, turn = turn }
      is_blocked[key] = key ~= "" and not turns.find((entries.place(entry)), key)
      wanted = wanted - (is_blocked[key] and 0 or 1)
    end
    most = most - 1
    if wanted == 0 or most == 0 then
      break
    end
  end
end

-- Returns about `limit` jobs of these tasks to the queue, where they take their turns among the others.
function unknown.requeue(tasks, domain, limit)
  local found, used = lines_for(tasks, domain), {}
  for _, line in ipairs(found) do
    requeue_line(line, math.ceil(limit / #found), math.ceil(MOST_REQUEUED / #found), used)
  end
  for _, each in ipairs(used) do
    -- Jobs without a key get no turn by being queued, and need one only beside keyed jobs.
    if each.key == "" and util.first(keys.turns, domain .. "/", 1)[1] then
      turns.update(domain, "")
    end
    turns.restore(domain, each.key, each.turn)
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
