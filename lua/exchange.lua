-- Settles what a worker has finished and claims jobs for its free slots. Counting the leases and
-- granting new ones in one step is what keeps racing workers within the budget.
--
-- ARGV   sender, request number, worker, domain, free slots, the ms within which the worker will ask
--        again if it is turned away, the tasks that it knows (joined by spaces), fields of
--        the timings hash and what to add to each (joined by spaces),
--        then an id, a token, a verdict and a report for each job to settle (see lib/settling.lua)
--        A call claims and settles 256 jobs at most.
-- Reply  lease in ms, budget, how many more jobs this worker could start now, how many could given
--        slots, how many are queued for it, the ms after which it should ask again or -1,
--        the tokens that were refused (joined by spaces), and lib/handover.lua's list
-- Cost   O(jobs * log backlog). Plain jobs take a constant number of commands.
local gate = require("lib.gate")
local handover = require("lib.handover")
local keys = require("lib.keys")
local picking = require("lib.picking")
local profile = require("lib.profile")
local queue = require("lib.queue")
local receipts = require("lib.receipts")
local words = require("lib.words")

local sender, number, worker, domain = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local free, returns_in, tasks = tonumber(ARGV[5]), tonumber(ARGV[6]), words(ARGV[7])
local HEAD = 8

if profile.refusal() then
  return profile.refusal()
end
profile.proceed_when_full()

local memo = receipts.find(sender, number)
if memo then
  local refused, first, claimed = string.match(memo, "^(.*);(%d+);(.*)")
  return { profile.lease, profile.budget, 0, 0, 1, 0, refused or "", handover.again(words(claimed or ""), first) }
end

local refused, freed = require("lib.settling")(HEAD)
for field, amount in string.gmatch(ARGV[8], "(%S+) (%d+)") do
  redis.call("HINCRBY", keys.timings, field, amount)
end
local next_ms = queue.promote()

local function ask_again_in(ms)
  next_ms = ms and math.min(ms, next_ms or ms) or next_ms
end

if profile.breaker then
  ask_again_in(require("lib.breaker").return_benched())
end

local shares = require("lib.shares")
local room, wait = gate.room()
local was_full = freed > 0 and require("lib.leases").count() + freed >= profile.budget
local party = domain .. "/" .. string.sub(redis.sha1hex(ARGV[7]), 1, 8)

local claimed, ids = picking.take(tasks, domain, shares.allowance(party, room, free))
require("lib.outcomes").commit()
local holders, first = {}, 0
if #ids > 0 then
  holders, first = gate.pass(ids, claimed, worker, domain)
end

local ready, queued = picking.survey(tasks, domain)
if #ids > 0 then
  room, wait = gate.room()
end
if profile.paused then
  ready, queued = 0, 0
end
shares.note(party, #ids, free - #ids, ready, returns_in)
ask_again_in(ready > 0 and wait)

-- Others sit idle beside work only if they were turned away, or the work is new to them. A slot that
-- the rate holds back counts as free, since they must set their timers.
local rivals = shares.has_rivals(party)
if (room > 0 or wait) and (profile.stirred or was_full or rivals and freed + #ids > 0)
  and (rivals or redis.call("EXISTS", keys.queue, keys.parked) > 0) then
  profile.publish("wake", "")
end
receipts.file(sender, number, string.format("%s;%d;%s", refused, first, table.concat(ids, " ")))
return {
  profile.lease, profile.budget, shares.allowance(party, room, math.min(ready, 1000)), ready, queued,
  next_ms or -1, refused, handover.of(ids, holders),
}
