-- Settles what a worker has finished and claims jobs for its free slots. Reading the usage and
-- granting new leases in one step is what keeps racing workers within the budget.
--
-- Args   sender, number    see dedup.lua
--        worker, domain
--        tasks             those that it knows, joined by spaces
--        tasks_with_cost   those of them that have a cost, each between spaces; or ""
--        code_version      a word that differs between workers whose code differs; see unknown.lua
--        free              how many slots it can fill now
--        slots             its free slots, which are more if it has children to start
--        batches           the settings of its batch tasks, or ""; see batches.lua
--        reserve           how many more jobs it would reserve, of its `short_tasks` and of `reserve_kib` in all
--        lightest_slot     the weight of that, or 0 if it has no slot
--        padded_weight     what it wants each new slot to weigh at least, or 1; see padding.lua
--        shrunk_slots      those that give padding back; see padding.remove
--        reservable        how many it expects to start in the next 20 ms, with those that it has
--        time_needed       what the jobs of its tasks must have left before their deadlines; see time_needed.lua
--        handovers         the slots in which reserved jobs have started; see reservations.lua
--        wake_token        1 if it holds one; see wake.lua
--        returns_in_ms     within which it will ask again if it is turned away, or 0
--        relays            1 if it will relay the outbox
--        reply_kib         how much of the jobs' records the reply may carry
--        timings           see timings.lua
--        corrections       of the costs that were counted for jobs; see quotas.correct
--        uploads           blobs of results, by token; see blobs.lua
-- Lists  ids, tokens, actions, reports   the jobs to settle; see actions.lua
--        A call settles 256 jobs at most, and claims as many, or one batch that is larger.
-- Reply  the fields of claims.lua, and
--        refused           the tokens whose settlement or handover did not count, joined by spaces
--        lease_ms, budget
--        queued            how many jobs are queued for this worker
--        ready             how many of those could start, given slots
--        startable         how many more it could start now
--        ask_again_ms      when time alone may let more start
--        keeps_wake_token
--        result_space      the bytes of large results that there is space for, or nil for any
--        and those of outbox.finish
-- Cost   O(jobs * log backlog). Jobs that succeed take a constant number of commands, and a few reads for each key.
local admission = require("admission.lib.admission")
local awaited = require("outcomes.lib.awaited")
local batches = require("queue.lib.batches")
local blobs = require("core.blobs")
local breaker = require("admission.lib.breaker")
local budget_search = require("admission.lib.budget_search")
local claims = require("leases.lib.claims")
local clock = require("core.clock")
local dequeue = require("queue.lib.dequeue")
local fast_paths = require("core.fast_paths")
local leases = require("leases.lib.leases")
local memory = require("outcomes.lib.memory")
local messages = require("flows.lib.messages")
local outbox = require("flows.lib.outbox")
local outcomes = require("outcomes.lib.outcomes")
local oversized = require("queue.lib.oversized")
local padding = require("leases.lib.padding")
local pending = require("queue.lib.pending")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local quotas = require("admission.lib.quotas")
local reservations = require("leases.lib.reservations")
local script = require("core.script")
local settlement = require("leases.lib.settlement")
local shares = require("admission.lib.shares")
local timings = require("leases.lib.timings")
local urgent_steps = require("flows.lib.urgent_steps")
local util = require("core.util")
local wake = require("workers.lib.wake")

local MOST_CLAIMED = 256
local REPAIR_WAIT_MS = 250
-- By then a worker whose jobs have all turned slow no longer asks for padding.
local PADDING_WAIT_MS = 25

local domain, free, has_wake_token = args.domain, args.free + 0, args.wake_token == "1"
local has_only_queue
-- Set if the only job that may start is one that this worker can take out of turn. Other workers need no share then.
local is_out_of_turn

local function ask_again_in(ms)
  reply.ask_again_ms = ms and math.min(ms, reply.ask_again_ms or ms) or reply.ask_again_ms
end

local function claimant()
  return domain .. "/" .. string.sub(redis.sha1hex(args.tasks), 1, 8) .. (args.batches ~= "" and "/batches" or "")
end

-- Returns how many slots it may fill, and the weight that they may have.
local function allowance(room, wanted)
  if has_only_queue or is_out_of_turn and not shares.has_waiters() then
    return math.min(room, wanted), admission.free_budget()
  end
  return shares.allowance(claimant(), room, wanted, admission.free_budget())
end

-- A slot that is handed on never comes free for a rival.
local function may_reserve()
  return args.batches == "" and reservations.are_open() and (has_only_queue or not shares.has_rivals(claimant()))
end

-- Returns the jobs to reserve behind this claim, if any, and the state for the claim's own leases.
local function reserve(claim, tasks)
  local limit = math.min(args.reserve + 0, MOST_CLAIMED - #claim.ids)
  if limit <= 0 or not may_reserve() then
    return nil
  end
  local short, weight, state = util.set(util.words(args.short_tasks)), args.lightest_slot + 0, "reserving"
  for i, entry in ipairs(claim.entries) do
    local its_weight = claim.slots and claim.slots[i] and claim.slots[i].weight or 1
    weight = weight > 0 and weight < its_weight and weight or its_weight
    state = reservations.allow(entry, short) and state
  end
  local reserved = dequeue.new_claim(claim.claimant, domain, limit, math.huge)
  reserved.short, reserved.weight, reserved.reservable = short, math.max(weight, 1), args.reservable + 0
  reserved.most_kib = args.reserve_kib - claim.kib
  dequeue.take(reserved, tasks, has_only_queue)
  claim.passed = claim.passed + reserved.passed
  return reserved, #reserved.ids > 0 and state
end

local function fill(claim, tasks, urgent)
  if urgent then
    dequeue.take_out_of_turn(claim, tasks, urgent)
  elseif args.batches == "" then
    dequeue.take(claim, tasks, has_only_queue)
  else
    claim.most_jobs = profile.breaker and breaker.state() == "half-open" and 1
      or profile.result_growth and memory.room() or math.huge
    batches.take(claim, tasks, args.batches, has_only_queue)
    ask_again_in(claim.due and math.max(0, claim.due - clock.ms))
  end
end

-- Returns the claim with any reserved jobs after the rest, how many more jobs may start, and the ms until more may if
-- time alone holds them back.
local function claim_jobs(tasks)
  local room, wait = admission.room_for_jobs()
  local urgent
  -- Until the repair has checked it, the queue may list a job that is running or has ended.
  if profile.repair == "jobs" then
    room, wait = 0, REPAIR_WAIT_MS
  elseif room == 0 and profile.result_growth and admission.room() > 0 then
    urgent = awaited.next(tasks, domain) or urgent_steps.next(tasks, domain)
    room, is_out_of_turn = urgent and 1 or 0, urgent ~= nil
  end
  local limit, weight = allowance(room, free)
  local padded = args.padded_weight ~= "1" and may_reserve() and args.padded_weight + 0
  local most = padded and padding.most_slots(padded, weight, args.lightest_slot + 0) or math.huge
  limit = math.min(limit, most, MOST_CLAIMED)
  local claim = dequeue.new_claim(profile.quotas and claimant(), domain, limit, weight)
  if limit > 0 then
    fill(claim, tasks, urgent)
  end
  if padded then
    padding.add(claim, padded)
    claim.has_all_slots = #claim.ids == most
  end
  local reserved, state
  if args.reserve ~= "0" then
    reserved, state = reserve(claim, tasks)
  end
  if claim.passed > 0 then
    has_only_queue = false
    outcomes.commit()
  end
  if profile.quotas then
    quotas.store()
  end
  claim.filled, claim.granted = claim.filled or #claim.ids, {}
  if #claim.ids > 0 then
    claim.granted, claim.first_token = admission.grant(claim, args.worker, domain, state)
    room, wait = admission.room_for_jobs()
    room = urgent and room == 0 and admission.room() > 0 and awaited.next(tasks, domain) and 1 or room
  end
  if reserved and #reserved.ids > 0 then
    local ids, granted, taken = claim.ids, claim.granted, #claim.ids
    local records, first_token = leases.grant(reserved, args.worker, domain, "reserved")
    for i, id in ipairs(reserved.ids) do
      ids[taken + i], granted[taken + i] = id, records[i]
    end
    claim.first_token, claim.kib = claim.first_token or first_token, claim.kib + reserved.kib
  end
  if claim.blocked then
    room, wait = 0, claim.wait or wait
  end
  return claim, room, wait
end

-- A worker with a spare slot keeps its wake token while no job may start, or while it starts a child for the job and no
-- other worker has one ready. Otherwise it passes the token on if jobs are ready, or is listed as idle if none is.
local function pass_wake_token(filled, passed)
  local spare, startable, ready = args.slots - filled, reply.startable, reply.ready
  reply.keeps_wake_token = has_wake_token and ready > 0 and spare > 0
    and (startable == 0 or free == 0 and startable <= spare and not wake.has_ready(domain, args.worker))
  if has_wake_token and ready > 0 and not reply.keeps_wake_token then
    wake.unlist(domain, args.worker)
    wake.hand_out(domain, math.max(1, math.min(startable, 2)))
  elseif ready == 0 and args.returns_in_ms ~= "0" and spare > 0 then
    wake.list(domain, args.worker, free > filled)
  end
  -- The new job may have been set aside, by this worker or another, for those that know its task.
  if has_wake_token and not has_only_queue and (passed > 0 or filled == 0 and not reply.keeps_wake_token) then
    profile.wake_needed = profile.wake_needed or redis.call("EXISTS", keys.unknown) == 1
  end
end

local function exchange()
  local ids, usage_before, refused = lists.ids, leases.usage(), ""
  profile.will_claim, profile.caller_relays = true, args.relays == "1"
  if #ids > 0 then
    local without_slots = args.handovers ~= "" and reservations.hand_over(util.words(args.handovers)) or {}
    refused = settlement.apply(ids, lists.tokens, lists.actions, lists.reports, without_slots)
  elseif profile.adaptive then
    budget_search.note_wait()
  end
  if args.shrunk_slots ~= "" then
    padding.remove(util.words(args.shrunk_slots))
  end
  local has_freed = profile.usage < usage_before
  -- The steps that follow in this profile can be claimed at once.
  if profile.before_finish then
    messages.finish()
  end
  if args.corrections ~= "" and profile.quotas then
    quotas.correct(args.corrections)
  end
  if args.timings ~= "" then
    timings.add(args.timings)
  end

  has_only_queue = fast_paths.has_only_queue()
  ask_again_in(not has_only_queue and queue.promote())
  if not has_only_queue and redis.call("EXISTS", keys.oversized) == 1 then
    ask_again_in(oversized.requeue(MOST_CLAIMED) and 0)
  end
  ask_again_in(profile.breaker and breaker.return_failed_trials())
  if profile.result_growth and not has_freed then
    memory.review()
  end

  local tasks = util.words(args.tasks)
  if not has_only_queue then
    tasks.code_version = args.code_version
  end
  local claim, room, wait = claim_jobs(tasks)
  if not has_only_queue and redis.call("EXISTS", keys.pending) == 1 then
    pending.feed()
  end
  profile.will_claim = false
  local filled, ready, queued = claim.filled, 0, 0
  if not profile.paused then
    ready, queued = dequeue.survey(tasks, domain, has_only_queue)
  end
  if not has_only_queue or ready > 0 and free > filled then
    ask_again_in(shares.note(claimant(), filled, free - filled, ready, args.returns_in_ms + 0, claim) and 0)
  end
  ask_again_in(ready > 0 and wait)
  ask_again_in(ready > 0 and claim.has_all_slots and free > filled and PADDING_WAIT_MS)
  ask_again_in(profile.key_wait_ms)
  reply.refused, reply.ready, reply.queued = refused, ready, queued
  reply.startable = claim.has_all_slots and 0 or allowance(room, math.min(ready, 1000))
  pass_wake_token(filled, claim.passed)

  -- Other workers need waking only if there is work that they have not heard of, or if they were turned away: by a full
  -- budget, for a rival, or by a job that was too heavy. A slot that only the rate holds back counts as free, since
  -- they must set their timers for it.
  local has_rivals = not has_only_queue and shares.has_rivals(claimant())
  local is_news = profile.wake_needed or has_freed and usage_before >= profile.budget
    or has_rivals and (has_freed or filled > 0)
    or has_freed and not has_only_queue and admission.free_budget() >= (shares.blocked_weight(claimant()) or math.huge)
    and not claim.blocked
  profile.wake_needed = (room > 0 or wait or claim.blocked and has_rivals and filled > 0) and is_news
    and (has_rivals or redis.call("EXISTS", keys.queue, keys.unknown) > 0)

  claims.reply_with(claim.ids, claim.granted, args.reply_kib + 0, claim.kib)
  return string.format("%s;%d;%s", refused, claim.first_token or 0, table.concat(claim.ids, " "))
end

local function answer(summary, is_repeat)
  if is_repeat then
    local refused, first_token, claimed = string.match(summary, "^(.*);(%d+);(.*)")
    claims.reply_again(util.words(claimed), first_token)
    -- Things may have changed since, so the worker is told to ask again at once.
    reply.refused, reply.ready, reply.queued, reply.startable, reply.ask_again_ms = refused, 0, 1, 0, 0
    reply.keeps_wake_token, reply.outbox = has_wake_token, outbox.receivers()
  end
  reply.lease_ms, reply.budget = profile.lease, profile.budget
  reply.result_space = profile.result_growth and memory.space_for_results() or false
end

if args.uploads == "" then
  return script.once(exchange, answer)
end
return blobs.with_uploads(function()
  return script.once(exchange, answer)
end)
