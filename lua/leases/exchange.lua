-- Settles what a worker has finished and claims jobs for its free slots. Counting the leases and
-- granting new ones in one step is what keeps racing workers within the budget.
--
-- ARGV   sender, request number, worker, domain, how many jobs it can start now, its free slots (more, if
--        it has children to start), 1 if it holds a baton (see lib/baton.lua), the ms within which it will
--        ask again if it is turned away or 0, the tasks that it knows (joined by spaces), fields of
--        the timings hash and what to add to each (joined by spaces), the KiB of payloads that the reply may carry,
--        then an id, a token, a verdict and a report for each job to settle (see lib/settling.lua)
--        A call claims and settles 256 jobs at most.
-- Reply  lease in ms, budget, how many more jobs this worker could start now, how many could given
--        slots, how many are queued for it, the ms after which it should ask again or -1, 1 if it keeps
--        its baton, the tokens that were refused (joined by spaces), lib/handover.lua's list, and the
--        bytes of large results that there is room for or -1
-- Cost   O(jobs * log backlog). Plain jobs take a constant number of commands.
local gate = require("lib.gate")
local handover = require("lib.handover")
local keys = require("lib.keys")
local picking = require("lib.picking")
local profile = require("lib.profile")
local receipts = require("lib.receipts")
local words = require("lib.words")

local sender, number, worker, domain = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local free, slots, has_baton = tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7] == "1"
local returns_in, tasks = tonumber(ARGV[8]), words(ARGV[9])
local HEAD = 11
local REPAIR_WAIT_MS = 250

if profile.refusal() then
  return profile.refusal()
end
profile.begin_even_if_full()

local function result_room()
  return profile.result_growth and require("lib.results").room_in_bytes() or -1
end

local memo = receipts.find(sender, number)
if memo then
  local refused, first, claimed = string.match(memo, "^(.*);(%d+);(.*)")
  local again = handover.again(words(claimed or ""), first)
  return profile.finish({
    profile.lease, profile.budget, 0, 0, 1, 0, has_baton and 1 or 0, refused or "", again, result_room(),
  })
end

local refused, freed = "", 0
if #ARGV > HEAD then
  refused, freed = require("lib.settling")(HEAD)
end
for field, amount in string.gmatch(ARGV[10], "(%S+) (%d+)") do
  redis.call("HINCRBY", keys.timings, field, amount)
end

-- With none of these, a call loads fewer modules and makes fewer commands.
local bare = redis.call("EXISTS",
  keys.delayed, keys.box_times, keys.hungry, keys.parked, keys.turns, keys.key_jobs) == 0
local next_ms = not bare and require("lib.queue").promote()

local function ask_again_in(ms)
  next_ms = ms and math.min(ms, next_ms or ms) or next_ms
end

local function party()
  return domain .. "/" .. string.sub(redis.sha1hex(ARGV[9]), 1, 8)
end

local function allowance(room, wanted)
  return bare and math.min(room, wanted) or require("lib.shares").allowance(party(), room, wanted)
end

if profile.breaker then
  ask_again_in(require("lib.breaker").return_benched())
end

if profile.result_growth and freed == 0 then
  require("lib.results").review()
end
local room, wait = gate.room_for_jobs()
-- Until the repair has checked it, the queue may list a job that is running or has ended.
if profile.repair == "jobs" then
  room, wait = 0, REPAIR_WAIT_MS
end
local was_full = freed > 0 and require("lib.leases").count() + freed >= profile.budget

local claimed, ids, passed, kib = picking.take(tasks, domain, allowance(room, free), bare)
if passed > 0 then
  bare = false
  require("lib.outcomes").commit()
end
local holders, first = {}, 0
if #ids > 0 then
  holders, first = gate.pass(ids, claimed, worker, domain)
  room, wait = gate.room_for_jobs()
end

local ready, queued = 0, 0
if not profile.paused then
  ready, queued = picking.survey(tasks, domain, bare)
end
if not bare or ready > 0 and free > #ids then
  require("lib.shares").note(party(), #ids, free - #ids, ready, returns_in)
end
ask_again_in(ready > 0 and wait)
local startable, spare = allowance(room, math.min(ready, 1000)), slots - #ids

-- A worker that has a slot keeps its baton while it is turned away, or starts a child that nobody else has.
local keeps_baton = has_baton and ready > 0 and spare > 0
  and (startable == 0 or free == 0 and startable <= spare and not require("lib.baton").has_ready(domain, worker))
if has_baton and ready > 0 and not keeps_baton then
  require("lib.baton").unlist(domain, worker)
  require("lib.baton").hand_out(domain, math.max(1, math.min(startable, 2)))
elseif ready == 0 and returns_in > 0 and spare > 0 then
  require("lib.baton").list(domain, worker, free > #ids)
end
-- The new job may have been set aside, by this worker or another, for those that know its task.
if has_baton and not bare and (passed > 0 or #ids == 0 and not keeps_baton) then
  profile.stirred = profile.stirred or redis.call("EXISTS", keys.parked) == 1
end

-- Others sit idle beside work only if they were turned away, or the work is new to them. A slot that
-- the rate holds back counts as free, since they must set their timers.
local rivals = not bare and require("lib.shares").has_rivals(party())
if (room > 0 or wait) and (profile.stirred or was_full or rivals and freed + #ids > 0)
  and (rivals or redis.call("EXISTS", keys.queue, keys.parked) > 0) then
  profile.publish("wake", "")
end
receipts.file(sender, number, string.format("%s;%d;%s", refused, first, table.concat(ids, " ")))
return profile.finish({
  profile.lease, profile.budget, startable, ready, queued, next_ms or -1, keeps_baton and 1 or 0, refused,
  handover.of(ids, holders, tonumber(ARGV[11]), kib), result_room(),
})
