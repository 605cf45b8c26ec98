-- One bounded step of everything that falls due with time: recovers leases that ran out, queues delayed
-- jobs, expires deadlines, gives up on jobs that no worker knows, and forgets what is old. Anybody may
-- call it at any time. For a worker it is also the heartbeat and the slow poll.
--
-- Args   sender, number    see dedup.lua. With them, a repeat also reports what the first call had to log. Or "" and 0.
--        recover           1 to recover leases and give up on jobs, or 0 from a producer, which could not log that
--        good_for_ms       for this long no producer is to be asked to call it again
--        domain
--        heartbeat         from a worker, JSON for workers.note_heartbeat; else ""
-- Reply  lease_ms
--        next_ms           until more is due; 0 means that it should be called again now
--        waiting           set if jobs wait in the domain
--        recovered         how many leases
--        given_up          how many jobs
--        in_grace          set if leases that have run out are in their grace
--        repaired          set if a repair has been completed since the last call that could log it
--        has_expired       set if take_expired.lua has something to give
--        held_by_results   set if jobs wait for results to be read
--        instructions      for the worker, if there are any
--        unknown_groups    some of the groups of unknown.lua, joined by spaces
--        peers             those whose outboxes the worker is to look at now, joined by spaces
--        and those of outbox.finish
-- Cost   O(STEP * log backlog)
local awaited = require("outcomes.lib.awaited")
local blobs = require("core.blobs")
local breaker = require("admission.lib.breaker")
local chunks = require("streams.lib.chunks")
local dedup = require("core.dedup")
local key_times = require("admission.lib.key_times")
local memory = require("outcomes.lib.memory")
local messages = require("flows.lib.messages")
local outbox = require("flows.lib.outbox")
local oversized = require("queue.lib.oversized")
local peers = require("flows.lib.peers")
local pending = require("queue.lib.pending")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local recovery = require("leases.lib.recovery")
local repair = require("profiles.lib.repair")
local retention = require("outcomes.lib.retention")
local schedules = require("schedules.lib.schedules")
local script = require("core.script")
local spare_items = require("streams.lib.spare_items")
local staging = require("flows.lib.staging")
local terminate = require("jobs.lib.terminate")
local turns = require("queue.lib.turns")
local unknown = require("queue.lib.unknown")
local unreported = require("outcomes.lib.unreported")
local util = require("core.util")
local waiters = require("leases.lib.waiters")
local waits = require("waits.lib.waits")
local windows = require("windows.lib.windows")
local workers = require("workers.lib.workers")

local STEP = 200
local DAY_MS = 86400000

local function repair_step()
  -- Jobs that half a script left nowhere come to light at the latest when nothing else is left to run.
  if not profile.repair and redis.call("EXISTS", keys.queue, keys.delayed, keys.failed_trials, keys.oversized,
    keys.unknown, keys.pending, keys.flows, keys.lease_records) == 0
    and redis.call("HLEN", keys.jobs) > redis.call("HLEN", keys.outcomes) then
    profile.start_repair()
  end
  if profile.repair then
    reply.next_ms = 0
    if repair.step() then
      redis.call("HSET", keys.state, "repair:unreported", 1)
    end
  end
  -- A producer or a relay may have done it, and could not log that.
  reply.repaired = args.recover == "1" and redis.call("HDEL", keys.state, "repair:unreported") == 1
end

local function recover()
  reply.recovered = recovery.step(STEP)
  local recovery_in, in_grace = recovery.next_in()
  reply.next_ms, reply.in_grace = math.min(reply.next_ms, recovery_in or reply.next_ms), in_grace
end

-- Returns whether more is due.
local function move_jobs()
  local has_more = redis.call("EXISTS", keys.deadlines) == 1 and terminate.expire_due(STEP)
  has_more = queue.promote() == 0 or has_more
  has_more = redis.call("EXISTS", keys.pending) == 1 and pending.feed() or has_more
  has_more = redis.call("EXISTS", keys.oversized) == 1 and oversized.requeue(STEP) or has_more
  if profile.breaker then
    breaker.return_failed_trials()
  else
    -- The breaker may have been taken out of the code.
    queue.move_from(keys.failed_trials, redis.call("ZRANGE", keys.failed_trials, 0, STEP - 1))
  end
  if args.recover == "1" and not profile.repair and redis.call("EXISTS", keys.unknown) == 1 then
    local given_up, more_unknown = unknown.give_up(DAY_MS, STEP)
    reply.given_up, has_more = given_up, has_more or more_unknown
  end
  return turns.unblock(STEP) == STEP or has_more
end

-- Returns whether more is due.
local function forget_old()
  if redis.call("EXISTS", keys.waiter_times) == 1 then
    waiters.drop_silent()
  end
  if redis.call("EXISTS", keys.waits) == 1 then
    waits.sweep()
  end
  awaited.forget_lapsed()
  local used = math.max(retention.step(STEP), dedup.expire(STEP), workers.expire(STEP), blobs.expire_uploads(STEP),
    schedules.expire_deletions(STEP), redis.call("EXISTS", keys.staged_flows) == 1 and staging.expire(STEP) or 0)
  used = math.max(used, redis.call("EXISTS", keys.key_times) == 1 and key_times.forget(STEP) or 0)
  if profile.result_growth then
    spare_items.drop_if_short()
  end
  used = redis.call("EXISTS", keys.stream_deletions) == 1 and chunks.delete_listed() and STEP or used
  return redis.call("EXISTS", keys.item_ids, keys.buffer_expiry, keys.window_deletions) > 0 and windows.maintain(STEP)
    or used == STEP
end

-- A repeat does the work again, since more may be due. Only what has to be logged is carried over.
local function add_to_unanswered()
  local is_new, summary = dedup.find()
  if is_new or summary then
    local recovered, given_up, repaired = string.match(summary or "0 0 0", "(%d+) (%d+) (%d)")
    reply.recovered, reply.given_up = reply.recovered + recovered, reply.given_up + given_up
    reply.repaired = reply.repaired or repaired == "1"
    if reply.recovered + reply.given_up > 0 or reply.repaired then
      dedup.store(string.format("%d %d %d", reply.recovered, reply.given_up, reply.repaired and 1 or 0))
    end
  end
end

return script.run(function()
  -- Redis lost its data, and a producer was first to declare the profile. The worker's settings must replace those.
  if args.heartbeat ~= "" and not util.has(keys.state, "served") then
    return redis.error_reply("FLEET_UNDECLARED by a worker")
  end
  profile.begin()
  reply.lease_ms, reply.next_ms, reply.recovered, reply.given_up = profile.lease, profile.lease, 0, 0
  repair_step()
  if args.recover == "1" then
    recover()
  end
  local more_to_move = move_jobs()
  if forget_old() or more_to_move then
    reply.next_ms = 0
  end
  if args.sender ~= "" then
    add_to_unanswered()
  end
  if profile.before_finish or redis.call("EXISTS", keys.outbox) == 1 then
    profile.caller_relays = args.recover == "1"
    messages.finish()
    reply.next_ms = outbox.first(profile.name(), 1)[1] and 0 or reply.next_ms
  end
  if profile.result_growth or redis.call("EXISTS", keys.read) == 1 then
    memory.review()
  end
  profile.expect_maintenance(reply.next_ms == 0 or profile.result_growth, args.good_for_ms + 0)
  if args.heartbeat ~= "" then
    reply.instructions = workers.note_heartbeat(args.domain, cjson.decode(args.heartbeat))
    reply.peers = peers.take_poll()
    reply.unknown_groups = table.concat(redis.call("ZRANGE", keys.unknown_tasks, 0, 19), " ")
  end
  reply.waiting = util.count(keys.queue, args.domain .. "/") > 0
    or redis.call("EXISTS", keys.unknown, keys.delayed, keys.failed_trials, keys.buffer_times) > 0
  reply.has_expired = unreported.any()
  reply.held_by_results = profile.result_growth and memory.is_holding() or false
end)
