-- Gathers the jobs of batch tasks into slots, as a claim takes them from the queue.
--
-- A batch opens when one of its jobs has waited max_wait, or when enough have come to fill it. Until then those jobs
-- wait in `delayed`, so that they hold back no other job, and each new one wakes a worker. They share a score there,
-- which the state hash keeps. It is no whole number, so no job that is really delayed has it.
--
-- The jobs of a batch that has failed come back with the size of their part. Each size is gathered by itself, and does
-- not wait. So every call of a split is a start like any other, within all the limits.
local attempts = require("jobs.lib.attempts")
local bulk = require("core.bulk")
local clock = require("core.clock")
local dequeue = require("queue.lib.dequeue")
local entries = require("jobs.lib.entries")
local key_counts = require("admission.lib.key_counts")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local turns = require("queue.lib.turns")
local util = require("core.util")

-- A claim takes at most this many jobs, unless one batch is larger.
local MOST_JOBS = 256
-- Nor does it take more than this, so a batch of large items may be smaller than max_size.
local MOST_KIB = 131072

local batches = {}

-- By task: its `max_size` and `max_wait`, its `open` slot, and the entries that are `waiting` for it to fill.
local by_task = {}
-- The jobs that a batch has been filled past, and the turns that their subqueues had.
local skipped, skipped_turns = {}, {}
-- The task whose waiting jobs must be queued before the claim goes on.
local to_open
local has_attempts

local function field(claim, task)
  return "batch:" .. claim.domain .. "/" .. task
end

local function read_waiting(claim, batch)
  local score = redis.call("HGET", keys.state, field(claim, batch.task))
  batch.waiting, batch.score = {}, score and score + 0
  for _, entry in ipairs(score and redis.call("ZRANGEBYSCORE", keys.delayed, score, score) or {}) do
    if select(2, entries.read(entry)) == batch.task and entries.place(entry) == claim.domain then
      batch.waiting[#batch.waiting + 1], batch.due = entry, batch.score + 0.5
    end
  end
  batch.stored = #batch.waiting
end

-- A job with a deadline keeps at least half of its time for the call.
local function due_ms(batch, entry)
  local from, deadline = entries.waits_from(entry), entries.option(entry, "deadline")
  return from + math.min(batch.max_wait, deadline and math.floor((deadline - from) / 2) or math.huge)
end

local function has_space(claim)
  for _, batch in pairs(by_task) do
    if batch.open and batch.open.count < batch.max_size then
      return #claim.ids < claim.limit
    end
  end
  return false
end

local function skip(entry)
  local domain, key = entries.place(entry)
  skipped_turns[key] = skipped_turns[key] or turns.find(domain, key)
  skipped[#skipped + 1] = entry
  key_counts.hold_order(entry)
end

-- A job that may have crashed a process must not take others with it again.
local function batch_for(entry, task)
  local batch = by_task[task]
  if not (batch and has_attempts) then
    return batch
  end
  local past = attempts.read((entries.read(entry)))
  local size = (past.isolated ~= "0" or past.crashes ~= "0") and 1 or past.split
  if not size then
    return batch
  end
  local name = task .. " " .. size
  by_task[name] = by_task[name] or { max_size = math.min(size + 0, batch.max_size), is_part = true }
  return by_task[name]
end

-- Returns the slot that a job is to be part of. Or else it returns nil, and either "stays", or "passed" if the job is
-- to leave the queue without being taken.
function batches.slot_for(claim, entry, task)
  local batch, count = batch_for(entry, task), #claim.ids
  if batch and batch.open and batch.open.count < batch.max_size then
    return batch.open
  elseif claim.filled == claim.most_slots or count > 0 and count + (batch and batch.max_size or 1) > claim.limit then
    if not has_space(claim) then
      return nil, "stays"
    end
    skip(entry)
    return nil, "passed"
  elseif batch and not (batch.may_open or batch.is_part) then
    if not batch.waiting then
      read_waiting(claim, batch)
    end
    local due = due_ms(batch, entry)
    if math.min(due, batch.due or due) > clock.ms and #batch.waiting + 1 < batch.max_size then
      batch.waiting[#batch.waiting + 1], batch.due = entry, math.min(due, batch.due or due)
      key_counts.hold_order(entry)
      return nil, "passed"
    elseif batch.waiting[1] then
      to_open = batch
      return nil, "stays"
    end
  end
  return { count = 0, weight = 1, of = batch }
end

-- The claim has taken a job into this slot.
function batches.note_taken(claim, slot)
  if slot.count == 1 then
    claim.filled = claim.filled + 1
    slot.number = claim.filled
    if slot.of then
      slot.of.open, slot.of.may_open = slot, false
    end
  end
end

-- Jobs that are queued again by this script are no news to other workers.
local function queue_again(list)
  local wake_needed = profile.wake_needed
  for first = 1, #list, 500 do
    queue.add_all({ unpack(list, first, math.min(#list, first + 499)) })
  end
  profile.wake_needed = wake_needed
end

-- The jobs that the claim has passed over, only to come back to them now, do not count as passed.
local function open(claim, batch)
  claim.reopened = (claim.reopened or 0) + #batch.waiting - batch.stored
  bulk.call_with("ZREM", keys.delayed, { unpack(batch.waiting, 1, batch.stored) })
  queue_again(batch.waiting)
  batch.waiting, batch.stored, batch.due, batch.may_open = {}, 0, nil, true
end

local function store_waiting(claim, batch)
  if #batch.waiting > batch.stored then
    local score, members = string.format("%d.5", batch.due - 1), {}
    local is_new_score = score + 0 ~= batch.score
    for i = is_new_score and 1 or batch.stored + 1, #batch.waiting do
      members[#members + 1], members[#members + 2] = score, batch.waiting[i]
    end
    bulk.call_with("ZADD", keys.delayed, members)
    -- This worker may be busy by then, so the others set their timers too.
    if is_new_score then
      redis.call("HSET", keys.state, field(claim, batch.task), score)
      profile.publish("wake", "")
    end
  elseif batch.score and batch.stored == 0 then
    redis.call("HDEL", keys.state, field(claim, batch.task))
  end
  claim.due = batch.due and math.min(batch.due, claim.due or batch.due) or claim.due
end

-- Puts the jobs of each slot next to each other.
local function sort_by_slot(claim)
  local in_slot, ids, listed, not_plain, slots = {}, {}, {}, {}, {}
  for i, slot in ipairs(claim.slots or {}) do
    in_slot[slot.number] = in_slot[slot.number] or {}
    table.insert(in_slot[slot.number], i)
  end
  for _, places in ipairs(in_slot) do
    for _, i in ipairs(places) do
      local at = #ids + 1
      ids[at], listed[at], slots[at] = claim.ids[i], claim.entries[i], claim.slots[i]
      not_plain[at] = claim.not_plain and claim.not_plain[i]
    end
  end
  claim.ids, claim.entries, claim.not_plain, claim.slots = ids, listed, not_plain, slots
end

-- As dequeue.take, for a claim whose `limit` is of slots, and that has `most_jobs`. `settings` has three words for each
-- batch task: its name, its max_size and its max_wait in ms. The claim also gets how many slots it has `filled`, and
-- the time at which a batch that waits is `due`.
function batches.take(claim, tasks, settings, has_only_queue)
  local words, limit = util.words(settings), math.min(claim.most_jobs, MOST_JOBS)
  for i = 1, #words, 3 do
    local max_size = math.min(words[i + 1] + 0, claim.most_jobs)
    by_task[words[i]] = { task = words[i], max_size = max_size, max_wait = words[i + 2] + 0 }
    limit = math.max(limit, max_size)
  end
  has_attempts = redis.call("EXISTS", keys.attempts) == 1
  claim.most_slots, claim.filled, claim.most_kib = claim.limit, 0, MOST_KIB
  claim.limit = limit
  while dequeue.has_room(claim) do
    dequeue.take(claim, tasks, has_only_queue)
    if not to_open then
      break
    end
    open(claim, to_open)
    claim.limit, has_only_queue, to_open = limit, false, nil
  end
  queue_again(skipped)
  for key, turn in pairs(skipped_turns) do
    -- Jobs without a key get no turn by being queued.
    if key == "" and turn then
      turns.update(claim.domain, "")
    end
    turns.restore(claim.domain, key, turn)
  end
  for _, batch in pairs(by_task) do
    if batch.waiting then
      store_waiting(claim, batch)
    end
  end
  sort_by_slot(claim)
end

return batches
