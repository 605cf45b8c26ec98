-- Chooses the jobs that start next.
local batches = require("queue.lib.batches")
local clock = require("core.clock")
local entries = require("jobs.lib.entries")
local fast_paths = require("core.fast_paths")
local hooks = require("jobs.lib.hooks")
local key_counts = require("admission.lib.key_counts")
local oversized = require("queue.lib.oversized")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local reservations = require("leases.lib.reservations")
local resources = require("admission.lib.resources")
local rounds = require("queue.lib.rounds")
local terminate = require("jobs.lib.terminate")
local time_needed = require("queue.lib.time_needed")
local turns = require("queue.lib.turns")
local unknown = require("queue.lib.unknown")
local util = require("core.util")

-- One call takes jobs of about this size in all, though always one job.
local MAX_KIB = 8192
-- And it passes over at most this many jobs that cannot start here.
local MAX_PASSED = 200

local dequeue = {}

-- How many jobs might start on a worker with these tasks, given slots; and how many are queued for it,
-- capped keys included. `has_only_queue` is as in fast_paths.lua.
function dequeue.survey(tasks, domain, has_only_queue)
  local queued = util.count(keys.queue, domain .. "/")
  if has_only_queue or redis.call("EXISTS", keys.unknown, keys.key_jobs) == 0 then
    return queued, queued
  end
  local aside = redis.call("EXISTS", keys.unknown) == 1 and unknown.count(tasks, domain) or 0
  local keyed = turns.most_ready(domain, queued)
  local ready = math.min(queued, util.count(keys.queue, entries.subqueue(domain, "")) + keyed)
  return ready + aside, queued + aside
end

-- Counts a job's weight and cost against the claim. Returns "taken", "passed" or "stays".
local function make_room(claim, entry, task, text)
  if text ~= "" and resources.over_limit_with(text, (select(2, entries.place(entry)))) then
    oversized.add(entry)
    return "passed"
  end
  local slot, instead
  if claim.most_slots then
    slot, instead = batches.slot_for(claim, entry, task)
  end
  -- The worker will not run such a job, but work out its cost.
  local lacks_cost = args.tasks_with_cost ~= "" and not string.find(text, "^%+%d*%+")
    and string.find(args.tasks_with_cost, " " .. task .. " ", 1, true)
  if instead or not resources.take(claim, text, slot, lacks_cost) then
    return instead or "stays"
  elseif slot then
    batches.note_taken(claim, slot)
  else
    claim.limit = math.min(claim.limit, claim.room - claim.extra_weight)
  end
  return "taken"
end

-- A lighter job would leave part of its slot unused, which a worker accepts only if it has asked for padding.
local function has_reservable_weight(claim, text)
  local weight = text == "" and 1 or entries.weight_in(text)
  return weight == claim.weight or weight < claim.weight and args.padded_weight ~= "1"
end

-- Adds a job to the claim, or passes it over. Returns false if it must stay in the queue. If it took a job, and those
-- that differ from it only in their id need no closer look, it also returns the id.
function dequeue.offer(claim, known, entry)
  local id, task, kib, text = entries.read(entry)
  local count, is_plain = #claim.ids, entries.is_plain(entry)
  local has_options = not is_plain and entries.has_options(entry)
  local deadline = has_options and entries.option(entry, "deadline")
  local total_kib, short = kib == "0" and claim.kib or claim.kib + kib, claim.short
  local too_late = args.time_needed ~= "" and time_needed.shortfall(entry, deadline)
  local result, is_counted = "passed", text ~= "" or profile.quotas or claim.most_slots
  if deadline and tonumber(deadline) <= clock.ms then
    terminate.expire_waiting(entry)
  elseif too_late then
    terminate.record(entry, nil, "expired", "JobExpired", too_late)
  elseif not known[task] then
    unknown.add(entry)
  elseif count == claim.limit or count > 0 and total_kib > claim.most_kib
    or short and (total_kib > claim.most_kib or not short[task] or has_options and not reservations.allow(entry, short)
      or not has_reservable_weight(claim, text)) then
    result = "stays"
  else
    result = is_counted and make_room(claim, entry, task, text) or "taken"
  end
  if result == "taken" then
    claim.entries[count + 1], claim.ids[count + 1] = entry, id
    claim.kib = has_options and total_kib + hooks.on_lease(entry) or total_kib
    if not is_plain then
      claim.not_plain = claim.not_plain or {}
      claim.not_plain[count + 1] = true
    end
    return true, not has_options and kib == "0" and (not is_counted or short and not profile.quotas) and id
  elseif result == "stays" then
    claim.limit = count
    if claim.blocked and deadline then
      claim.wait = math.min(claim.wait or math.huge, deadline - clock.ms)
    end
    return false
  end
  claim.passed = claim.passed + 1
  if not is_plain then
    redis.call("ZREM", keys.arrivals, entry)
  end
  return true
end

function dequeue.has_room(claim)
  return #claim.ids < claim.limit and claim.passed - (claim.reopened or 0) < MAX_PASSED
end

-- With no keyed job waiting there are no turns to keep, and a claim costs two commands.
local function take_in_order(claim, known, domain)
  local subqueue = entries.subqueue(domain, "")
  repeat
    local count = claim.limit - #claim.ids
    local page, done = util.first(keys.queue, subqueue, count), 0
    while done < #page do
      local is_removed, simple_id = dequeue.offer(claim, known, page[done + 1])
      if not is_removed then
        break
      end
      done = done + 1 + (done == 0 and simple_id and fast_paths.take_alike(claim, page, simple_id) or 0)
    end
    if done > 0 then
      redis.call("ZREMRANGEBYLEX", keys.queue, "[" .. subqueue, "[" .. page[done])
    end
  until #page < count or not dequeue.has_room(claim)
end

-- A claim is the jobs that one request takes. It is for a `claimant` in a `domain`, which may take `limit` jobs whose
-- weights fit in `room`. Once filled, it has what leases.grant and shares.note read, how many jobs were `passed` over,
-- and the size in `kib` of those that were taken.
function dequeue.new_claim(claimant, domain, limit, room)
  return {
    claimant = claimant, domain = domain, limit = limit, room = room, most_kib = MAX_KIB, ids = {}, entries = {},
    passed = 0, kib = 0, filled = false, granted = false, first_token = false,
  }
end

-- Moves jobs of the given tasks from the queue to the claim.
function dequeue.take(claim, tasks, has_only_queue)
  if not has_only_queue and not claim.short and redis.call("EXISTS", keys.unknown) == 1 then
    unknown.requeue(tasks, claim.domain, claim.limit)
  end
  if not has_only_queue and #util.first(keys.turns, claim.domain .. "/", 1) > 0 then
    rounds.fill(claim, util.set(tasks), claim.domain)
  else
    take_in_order(claim, util.set(tasks), claim.domain)
  end
  if claim.not_plain then
    redis.call("ZREM", keys.arrivals, unpack(claim.entries))
  end
end

-- Whether a job is for this worker, and its key's limits let it start.
function dequeue.may_take_out_of_turn(entry, known, domain)
  local its_domain, key = entries.place(entry)
  return its_domain == domain and known[select(2, entries.read(entry))]
    and key_counts.may_start(key, entries.weight(entry))
end

-- Moves one such job, which is queued or pending, to the claim.
function dequeue.take_out_of_turn(claim, tasks, entry)
  local _, key = entries.place(entry)
  queue.remove(entry)
  if not dequeue.offer(claim, util.set(tasks), entry) then
    queue.add(entry)
  elseif claim.ids[1] and key ~= "" then
    key_counts.count_start(key, claim.ids[1], entries.weight(entry))
    turns.update(claim.domain, key)
  end
end

return dequeue
