-- One bounded step of everything that falls due with time: recovers leases that ran out, queues delayed
-- jobs, expires deadlines, gives up on jobs that no worker knows, and forgets what is old. Anybody may
-- call it at any time. For a worker it is also the heartbeat and the slow poll.
--
-- ARGV   1 to recover leases and give up on jobs, or 0 from a producer, which could not log that;
--        the ms for which no producer is to be asked to call it again; a domain;
--        from a worker also the arguments of workers.beat that follow the domain
-- Reply  lease in ms, ms until more is due (0: call again now), 1 if jobs wait in the domain,
--        leases recovered, jobs given up, the worker's orders or nil, 1 if leases that have run out are in
--        their grace, 1 if this step completed a repair, 1 if take_expired.lua has something to give,
--        1 if jobs wait for results to be read
-- Cost   O(STEP * log backlog)
local clock = require("lib.clock")
local keys = require("lib.keys")
local outcomes = require("lib.outcomes")
local profile = require("lib.profile")
local queue = require("lib.queue")
local workers = require("lib.workers")

local is_beat = ARGV[4] ~= nil
local STEP = 200
local DAY_MS = 86400000

if profile.refusal() then
  return profile.refusal()
end
-- Redis lost its data, and a producer was first to declare the profile. The worker's word must replace it.
if is_beat and redis.call("HEXISTS", keys.state, "served") == 0 then
  return redis.error_reply("FLEET_UNDECLARED by a worker")
end
profile.begin_even_if_full()

-- Each of these returns how much of a step it used.

local given_up = 0

local function give_up_unknown()
  if ARGV[1] ~= "1" or profile.repair or redis.call("EXISTS", keys.parked) == 0 then
    return 0
  end
  local old, looked_at = require("lib.parking").abandoned(DAY_MS, STEP)
  for _, entry in ipairs(old) do
    local _, task = require("lib.entries").read(entry)
    local message = "for a day, no worker knew a task named '" .. task .. "'"
    require("lib.endings").stop(entry, nil, "failed", "UnknownTask", message)
    given_up = given_up + 1
    -- An open window has first to take its items, which is a step in itself.
    if require("lib.entries").term(entry, "window") == "open" then
      looked_at = STEP
      break
    end
  end
  outcomes.commit()
  return looked_at
end

local function unblock_keys()
  local from = redis.call("HGET", keys.state, "unblock_from")
  local lanes = from and redis.call("ZRANGEBYLEX", keys.blocked, from, "+", "LIMIT", 0, STEP) or {}
  for _, lane in ipairs(lanes) do
    local key, domain = string.match(lane, "^([^/]*)/(.*)")
    require("lib.tenants").refile(domain, key)
  end
  if #lanes == STEP then
    redis.call("HSET", keys.state, "unblock_from", "(" .. lanes[STEP])
  elseif from then
    redis.call("HDEL", keys.state, "unblock_from")
  end
  return #lanes
end

local next_ms, recovered, in_grace = profile.lease, 0, false

-- Jobs that half a script left nowhere come to light at the latest when nothing else is left to run.
if not profile.repair
  and redis.call("EXISTS", keys.queue, keys.delayed, keys.benched, keys.parked, keys.holders) == 0
  and redis.call("HLEN", keys.jobs) > redis.call("HLEN", keys.outcomes) then
  profile.start_repair()
end
local repaired = false
if profile.repair then
  repaired, next_ms = require("lib.repair").step(), 0
end
if ARGV[1] == "1" then
  local recovery = require("lib.recovery")
  local recovery_in
  recovered = recovery.step(STEP)
  recovery_in, in_grace = recovery.next_in()
  next_ms = math.min(next_ms, recovery_in or next_ms)
end
if redis.call("EXISTS", keys.deadlines) == 1 and require("lib.endings").expire_due(STEP) then
  next_ms = 0
end
if queue.promote() == 0 then
  next_ms = 0
end
if redis.call("EXISTS", keys.item_ids, keys.box_expiry) > 0 then
  local windows = require("lib.windows")
  local more_ids, more_boxes = windows.expire_ids(5 * STEP), windows.expire_boxes(STEP)
  next_ms = (more_ids or more_boxes) and 0 or next_ms
end
if redis.call("EXISTS", keys.waiter_times) == 1 then
  require("lib.line").drop_silent()
end
if profile.breaker then
  require("lib.breaker").return_benched()
else
  -- The breaker may have been taken out of the code.
  queue.move_from(keys.benched, redis.call("ZRANGE", keys.benched, 0, STEP - 1))
end
local forgotten = math.max(require("lib.retention").step(STEP), require("lib.receipts").expire(STEP))
if math.max(give_up_unknown(), unblock_keys(), forgotten, workers.expire(STEP)) == STEP then
  next_ms = 0
end
require("lib.wanted").forget_lapsed()
if profile.result_growth or redis.call("EXISTS", keys.read) == 1 then
  require("lib.results").review()
end
local is_behind = next_ms == 0 or profile.result_growth
profile.expect_upkeep(math.max(ARGV[2], is_behind and profile.SOON_MS or profile.UPKEEP_MS))
profile.wake_if_stirred()

local orders = is_beat and workers.beat(unpack(ARGV, 3))
-- A tick that a day's worth of workers have left unfired belongs to code that is gone.
if is_beat and redis.call("EXISTS", keys.schedules) == 1 and workers.served_for() >= DAY_MS then
  redis.call("ZREMRANGEBYSCORE", keys.schedules, "(0", clock.ms - DAY_MS)
end
local waiting = require("lib.entries").count(keys.queue, ARGV[3] .. "/")
  + redis.call("EXISTS", keys.parked, keys.delayed, keys.benched, keys.box_times)
return profile.finish({
  profile.lease, next_ms, waiting > 0 and 1 or 0, recovered, given_up, orders or false,
  in_grace and 1 or 0, repaired and 1 or 0, require("lib.unreported").any() and 1 or 0,
  profile.result_growth and require("lib.results").is_holding() and 1 or 0,
})
