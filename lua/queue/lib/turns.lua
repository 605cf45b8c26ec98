-- Fairness between keys. Each subqueue whose first job its key's limits let start has one member of
-- `turns`:
--   <domain>/<priority of its first job><stamp> <key>
-- Any other subqueue with a job is listed in `blocked` instead, where it costs the exchange nothing. It is looked at
-- again when a job of its key stops running, when its time in key_times.lua comes, and when a limit changes.
--
-- A claim costs a read for each of its subqueues, another for each kind of limit, and a constant number of writes.
local bulk = require("core.bulk")
local entries = require("jobs.lib.entries")
local heavy_jobs = require("queue.lib.heavy_jobs")
local key_counts = require("admission.lib.key_counts")
local key_limits = require("admission.lib.key_limits")
local key_times = require("admission.lib.key_times")
local profile = require("core.profile")
local util = require("core.util")

-- One command takes the names of at most this many subqueues.
local MOST_AT_ONCE = 1000
local MOST_DUE = 100
local MOST_SAMPLED = 3
-- A subqueue that leaves room for a heavy job looks again this often, since that job may never start.
local LOOK_AGAIN_MS = 1000

local turns = {}

-- Whether a subqueue's first job may be offered, given its key's `room` and `starts`. One that is above the whole cap
-- may, so that it is set aside.
function turns.may_offer(subqueue, head)
  local room, key = subqueue.room, subqueue.key
  local weight = head and room > 0 and subqueue.starts > 0 and entries.weight(head)
  if not weight or room == math.huge or weight == 1 and not key_limits.has_extras then
    return weight
  end
  key_limits.note_extras()
  if weight > room then
    return weight > key_limits.budget(key)
  elseif weight + heavy_jobs.ahead_of(subqueue.domain, key, head) > room then
    key_times.wait({ key }, LOOK_AGAIN_MS)
    return false
  end
  return true
end

-- Whether what is stored for a subqueue may no longer fit its first job and its key's limits.
local function is_stale(subqueue)
  if not subqueue.priority then
    return subqueue.turn or subqueue.key ~= ""
  end
  return not subqueue.turn or not subqueue.may_start
    or string.find(subqueue.turn, subqueue.domain .. "/" .. subqueue.priority, 1, true) ~= 1
end

-- Stores the turns of subqueues. Each has its `domain`, `key` and `name`, the `turn` that is stored if any is, the
-- `priority` of its first job if it has one, whether that `may_start`, and if not, its key's `starts`. It keeps its
-- place, unless it has just been `served`. New turns come last, in the order of the list.
function turns.store(subqueues)
  local old_turns, new_turns, fields, without_turn, blocked, unblocked = {}, {}, {}, {}, {}, {}
  local format, count, stamp, waiting = string.format, 0, nil, nil
  for i = 1, #subqueues do
    local each = subqueues[i]
    local old, priority = each.turn, each.priority
    local may_start = priority and each.may_start
    if each.served or is_stale(each) then
      old_turns[#old_turns + 1] = old or nil
      if may_start then
        count, stamp = count + 1, stamp and stamp + 1 or profile.stamps(#subqueues - i + 1)
        local turn = each.domain .. "/" .. priority .. format("%013x ", stamp) .. each.key
        new_turns[count], fields[2 * count - 1], fields[2 * count] = turn, each.name, turn
      elseif old then
        without_turn[#without_turn + 1] = each.name
      end
      if priority and not may_start then
        blocked[#blocked + 1] = each.key .. "/" .. each.domain
        if each.starts == 0 then
          waiting = waiting or {}
          waiting[#waiting + 1] = each.key
        end
      elseif not old then
        unblocked[#unblocked + 1] = each.key ~= "" and each.key .. "/" .. each.domain or nil
        profile.wake_needed = profile.wake_needed or may_start
      end
    end
  end
  if count > 0 then
    bulk.add_all(keys.turns, new_turns)
  end
  bulk.call_with("ZREM", keys.turns, old_turns)
  bulk.set_fields(keys.turn_of, fields)
  bulk.call_with("HDEL", keys.turn_of, without_turn)
  if blocked[1] then
    bulk.add_all(keys.blocked, blocked)
  end
  if waiting then
    key_times.wait(waiting)
  end
  bulk.call_with("ZREM", keys.blocked, unblocked)
end

-- The same for subqueues of which only the `domain` and the `key` are known. None may be listed twice. If they have
-- `only_grown`, by new jobs, a turn that is of the right priority stands.
function turns.update_all(subqueues, only_grown)
  if #subqueues == 0 then
    return
  end
  local names, changed, has_limits, is_timed = {}, {}, key_limits.has_any, key_limits.is_timed
  for i, each in ipairs(subqueues) do
    names[i] = entries.subqueue(each.domain, each.key)
  end
  for i, turn in ipairs(redis.call("HMGET", keys.turn_of, unpack(names))) do
    local each, name = subqueues[i], names[i]
    local head = util.first(keys.queue, name, 1)[1]
    each.name, each.turn, each.priority = name, turn, head and string.sub(head, #name + 1, #name + 2)
    each.may_start = true
    if head and has_limits and not (only_grown and not is_stale(each)) then
      each.room, each.starts = key_counts.room(each.key), is_timed and key_counts.starts(each.key) or math.huge
      each.may_start = turns.may_offer(each, head)
    end
    changed[#changed + 1] = (each.served or is_stale(each)) and each or nil
  end
  if changed[1] then
    turns.store(changed)
  end
end

function turns.update(domain, key)
  turns.update_all({ { domain = domain, key = key } })
end

-- A subqueue's turn, if it has one.
function turns.find(domain, key)
  return redis.call("HGET", keys.turn_of, entries.subqueue(domain, key))
end

-- Gives a subqueue back a turn that it had, if it has a later one of the same priority now.
function turns.restore(domain, key, old)
  local turn, length = turns.find(domain, key), #domain + 3
  if old and turn and string.sub(turn, 1, length) == string.sub(old, 1, length)
    and entries.stamp(old) < entries.stamp(turn) then
    redis.call("ZADD", keys.turns, "0", old)
    redis.call("ZREM", keys.turns, turn)
    redis.call("HSET", keys.turn_of, entries.subqueue(domain, key), old)
  end
end

-- Up to `count` of the subqueues whose turn is next, all with the same priority, in the form that turns.store takes.
-- What their keys allow is not filled in.
function turns.next(domain, count)
  local first, subqueues = util.first(keys.turns, domain .. "/", 1)[1], {}
  if not first then
    return subqueues
  end
  local sub, priority = string.sub, string.sub(first, #domain + 2, #domain + 3)
  local key_start = string.find(first, " ", 1, true) + 1
  local found = count == 1 and { first } or util.first(keys.turns, domain .. "/" .. priority, count)
  for i = 1, #found do
    local turn = found[i]
    local key = sub(turn, key_start)
    local name = entries.subqueue(domain, key)
    -- A table that has all its fields from the start need not grow.
    subqueues[i] = {
      domain = domain, key = key, name = name, turn = turn, priority = priority, room = false, served = false,
      page = false, at = false, asked = false, starts = false, may_start = false, taken = false,
    }
  end
  return subqueues
end

-- About how many of a domain's `queued` jobs the limits of keys let start. Where those may differ from key to key, it
-- goes by the next few.
function turns.most_ready(domain, queued)
  local count = util.count(keys.turns, domain .. "/")
  if count == 0 or not key_limits.is_timed then
    return count > 0 and count * (key_limits.default_budget or queued) or 0
  end
  local sample, sum = util.first(keys.turns, domain .. "/", MOST_SAMPLED), 0
  for _, turn in ipairs(sample) do
    local key = string.match(turn, " (.*)")
    sum = sum + (key ~= "" and math.min(queued, key_limits.budget(key) or queued, key_counts.starts(key)) or 0)
  end
  -- Every subqueue that has a turn counts for a job at least.
  return math.max(count, math.ceil(sum * count / #sample))
end

-- Looks again at the blocked subqueues of these keys.
function turns.unblock_keys(job_keys)
  local seen, freed = {}, {}
  for _, key in ipairs(job_keys) do
    for _, member in ipairs(not seen[key] and util.first(keys.blocked, key .. "/", "-1") or {}) do
      freed[#freed + 1] = { domain = string.sub(member, #key + 2), key = key }
      if #freed == MOST_AT_ONCE then
        turns.update_all(freed)
        freed = {}
      end
    end
    seen[key] = true
  end
  turns.update_all(freed)
end

-- Unblocks a step of the keys whose time has come. Returns the ms until the next, if there is one.
function turns.unblock_due()
  -- Idle workers have set their timers for these, so they need no waking.
  local wake_needed = profile.wake_needed
  local wait = key_times.step(MOST_DUE, turns.unblock_keys)
  profile.wake_needed = wake_needed
  return wait
end

-- After key_budget or key_rate has changed, looks again at up to `limit` of the blocked subqueues. Returns how many.
function turns.unblock(limit)
  local from = redis.call("HGET", keys.state, "unblock_from")
  local members = from and redis.call("ZRANGEBYLEX", keys.blocked, from, "+", "LIMIT", 0, limit) or {}
  local subqueues = {}
  for i, member in ipairs(members) do
    local key, domain = string.match(member, "^([^/]*)/(.*)")
    subqueues[i] = { domain = domain, key = key }
  end
  turns.update_all(subqueues)
  if #members == limit then
    redis.call("HSET", keys.state, "unblock_from", "(" .. members[limit])
  elseif from then
    redis.call("HDEL", keys.state, "unblock_from")
  end
  return #members
end

return turns
