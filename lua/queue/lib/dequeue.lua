-- Chooses the jobs that start next.
local admission = require("admission.lib.admission")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local fast_paths = require("core.fast_paths")
local hooks = require("jobs.lib.hooks")
local profile = require("core.profile")
local reservations = require("leases.lib.reservations")
local terminate = require("jobs.lib.terminate")
local turns = require("queue.lib.turns")
local unknown = require("queue.lib.unknown")
local util = require("core.util")

-- One call takes jobs of about this size in all, though always one job.
local MAX_KIB = 8192
-- And it passes over at most this many jobs that cannot start here.
local MAX_PASSED = 200
-- Jobs that take turns cost several commands each.
local MAX_IN_TURNS = 100
-- So do those that were set aside for their task.
local MAX_REQUEUED = 100

local dequeue = {}

-- How many jobs might start on a worker with these tasks, given slots; and how many are queued for it,
-- capped keys included. `has_only_queue` is as in fast_paths.lua.
function dequeue.survey(tasks, domain, has_only_queue)
  local queued = util.count(keys.queue, domain .. "/")
  if has_only_queue or redis.call("EXISTS", keys.unknown, keys.key_jobs) == 0 then
    return queued, queued
  end
  local aside = redis.call("EXISTS", keys.unknown) == 1 and unknown.count(tasks, domain) or 0
  local keyed = util.count(keys.turns, domain .. "/") * (profile.key_budget or queued)
  local ready = math.min(queued, util.count(keys.queue, entries.subqueue(domain, "")) + keyed)
  return ready + aside, queued + aside
end

-- A slot weighs as much as its heaviest job. Returns whether the budget has room for the batch's next job, and if so
-- lowers the batch's limit by what that job takes.
local function add_weight(batch, weight)
  local per_slot = batch.per_slot or 1
  local slot, weights = math.floor(#batch.ids / per_slot) + 1, batch.weights or {}
  local extra = (batch.extra_weight or 0) + math.max(0, weight - (weights[slot] or 1))
  local most_slots = admission.free_budget() - extra
  if slot > most_slots then
    batch.next_is_too_heavy = true
    return false
  end
  weights[slot] = math.max(weight, weights[slot] or 1)
  batch.weights, batch.extra_weight, batch.limit = weights, extra, math.min(batch.limit, most_slots * per_slot)
  return true
end

-- Adds a job to the batch, or passes it over. Returns false if it must stay in the queue. For a plain job of under
-- 1 KiB that it took, it also returns the id.
local function take(batch, known, entry, key)
  local id, task, kib = entries.read(entry)
  local count, is_plain = #batch.ids, entries.is_plain(entry)
  local deadline = not is_plain and entries.option(entry, "deadline")
  local weight = not is_plain and entries.option(entry, "weight")
  if deadline and tonumber(deadline) <= clock.ms then
    terminate.expire_waiting(entry)
    batch.passed = batch.passed + 1
  elseif not known[task] then
    unknown.add(entry)
    batch.passed = batch.passed + 1
  elseif count == batch.limit or count > 0 and batch.kib + kib > MAX_KIB
    or batch.short and (batch.kib + kib > batch.most_kib or not reservations.allow(entry, batch.short))
    or weight and not add_weight(batch, weight + 0) then
    batch.limit = count
    return false
  else
    batch.entries[count + 1], batch.ids[count + 1], batch.kib = entry, id, batch.kib + kib
    if not is_plain then
      batch.not_plain = batch.not_plain or {}
      batch.not_plain[count + 1], batch.kib = true, batch.kib + hooks.on_lease(entry)
    end
    if key ~= "" then
      turns.count_as_running(key, id)
    end
  end
  if not is_plain then
    redis.call("ZREM", keys.arrivals, entry)
  end
  return true, is_plain and kib == "0" and #batch.ids > count and id
end

-- Reads the first `count` entries of a subqueue into the batch. Returns false once the subqueue is empty.
local function take_from(batch, known, domain, key, count)
  local subqueue = entries.subqueue(domain, key)
  local page, done = util.first(keys.queue, subqueue, count), 0
  while done < #page do
    local is_removed, small_plain_id = take(batch, known, page[done + 1], key)
    if not is_removed then
      break
    end
    done = done + 1 + (done == 0 and small_plain_id and fast_paths.take_alike(batch, page, small_plain_id) or 0)
  end
  if done > 0 then
    redis.call("ZREMRANGEBYLEX", keys.queue, "[" .. subqueue, "[" .. page[done])
  end
  return #page == count
end

-- Jobs without a key take turns as if they shared one.
local function take_in_turns(batch, known, domain)
  local ids = batch.ids
  turns.update(domain, "")
  batch.limit = math.min(batch.limit, MAX_IN_TURNS)
  while #ids < batch.limit and batch.passed < MAX_PASSED do
    local key, has_rivals = turns.next(domain)
    if not key then
      break
    end
    local before, count = #ids, math.min(has_rivals and 1 or batch.limit - #ids, turns.room(key))
    if count == 0 or not take_from(batch, known, domain, key, count) then
      batch.passed = batch.passed + (#ids == before and 1 or 0)
    end
    turns.update(domain, key, #ids > before)
  end
end

local function fill(batch, known, domain, has_only_queue)
  if not has_only_queue and #util.first(keys.turns, domain .. "/", 1) > 0 then
    take_in_turns(batch, known, domain)
    return batch
  end
  -- With no keyed job waiting there are no turns to keep, and a batch costs two commands.
  repeat
    local has_more = take_from(batch, known, domain, "", batch.limit - #batch.ids)
  until not has_more or #batch.ids == batch.limit or batch.passed >= MAX_PASSED
  return batch
end

-- Removes up to `limit` jobs of the given tasks from the queue. Returns a batch for leases.grant, which also says how
-- many jobs were `passed` over, the size in `kib` of those that were taken, and whether the `next_is_too_heavy`.
function dequeue.take(tasks, domain, limit, per_slot, has_only_queue)
  local batch = { ids = {}, entries = {}, per_slot = per_slot, limit = limit, passed = 0, kib = 0 }
  if limit == 0 then
    return batch
  end
  if not has_only_queue and redis.call("EXISTS", keys.unknown) == 1 then
    unknown.requeue(tasks, domain, math.min(limit, MAX_REQUEUED))
  end
  return fill(batch, util.set(tasks), domain, has_only_queue)
end

-- The same for jobs to reserve, of `most_kib` in all. It stops at the first that is not of a `short` task, or that may
-- not be reserved, so that no job is overtaken.
function dequeue.take_to_reserve(tasks, domain, limit, short, most_kib, has_only_queue)
  local batch = { ids = {}, entries = {}, limit = limit, passed = 0, kib = 0, short = short, most_kib = most_kib }
  return fill(batch, util.set(tasks), domain, has_only_queue)
end

return dequeue
