-- Settles what a worker has finished and claims jobs for its free slots. Counting the leases and
-- granting new ones in one step is what keeps racing workers within the budget.
--
-- ARGV   sender, request number, worker, free slots, the tasks that the worker knows (joined by spaces),
--        then an id, a token, a verdict and a report for each job to settle (256 at most of either)
--        A verdict is "failed", a reason for queue.put_back, or for a success the ms to keep its outcome.
-- Reply  lease in ms, budget, free slots in it, jobs waiting for this worker, 1 if paused,
--        the tokens that were refused (joined by spaces),
--        and for the claimed jobs three lists: holders, records and histories
-- Cost   O(jobs * log backlog), in a constant number of commands but for jobs put back or parked
local keys = require("lib.keys")
local leases = require("lib.leases")
local outcomes = require("lib.outcomes")
local parking = require("lib.parking")
local profile = require("lib.profile")
local queue = require("lib.queue")
local receipts = require("lib.receipts")
local words = require("lib.words")

local sender, number, worker, free, tasks = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), words(ARGV[5])
local HEAD = 5

if profile.refusal() then
  return profile.refusal()
end

local function reply(room, waiting, refused, ids, holders)
  local records, histories = {}, {}
  if #ids > 0 then
    records = redis.call("HMGET", keys.jobs, unpack(ids))
    histories = redis.call("HMGET", keys.history, unpack(ids))
  end
  local paused = profile.paused and 1 or 0
  return { profile.lease, profile.budget, room, waiting, paused, refused, holders, records, histories }
end

-- The first reply was lost. Its jobs are leased to a worker that never heard of them: hand them over.
local function replay(memo)
  local refused, first, claimed = string.match(memo, "^(.*);(%d+);(.*)")
  local ids, tokens, held, holders = words(claimed or ""), {}, {}, {}
  for i = 1, #ids do
    tokens[i] = string.format("%d", first + i - 1)
  end
  for i, holder in ipairs(#ids > 0 and leases.check(ids, tokens) or {}) do
    if holder then
      held[#held + 1], holders[#holders + 1] = ids[i], holder
    end
  end
  if #held > 0 then
    leases.extend(held)
  end
  local _, _, waiting = queue.take(tasks, 0)
  return reply(leases.room(), waiting, refused or "", held, holders)
end

-- Returns the tokens that were refused, how many slots came free, and whether a job was put back.
local function settle()
  local ids, tokens = {}, {}
  for i = 1, (#ARGV - HEAD) / 4 do
    ids[i], tokens[i] = ARGV[HEAD + 4 * i - 3], ARGV[HEAD + 4 * i - 2]
  end
  local refused, freed, returned = {}, {}, false
  for i, holder in ipairs(#ids > 0 and leases.check(ids, tokens) or {}) do
    local verdict, report = ARGV[HEAD + 4 * i - 1], ARGV[HEAD + 4 * i]
    if not holder then
      refused[#refused + 1] = tokens[i]
    else
      freed[#freed + 1] = ids[i]
      if verdict == "failed" then
        outcomes.fail(ids[i], report)
      elseif report ~= "" then
        outcomes.succeed(ids[i], verdict, report)
      else
        queue.put_back(leases.entry(holder), verdict)
        returned = true
      end
    end
  end
  if #freed > 0 then
    leases.drop(freed)
    outcomes.commit()
  end
  return table.concat(refused, " "), #freed, returned
end

profile.proceed_when_full()
local memo = receipts.find(sender, number)
if memo then
  return replay(memo)
end

local refused, freed, returned = settle()
local room = leases.room()
local was_full = freed > 0 and room <= freed

local claimed, ids, waiting = queue.take(tasks, math.min(free, room))
local holders, first = {}, 0
if #ids > 0 then
  holders, first = leases.grant(ids, claimed, worker)
  room = room - #ids
end

-- Other workers sit idle beside work only if the budget turned them away, or the work is new to them.
if room > 0 and (was_full or returned) and (waiting > 0 or parking.count() > 0) then
  profile.publish("wake", "")
end
receipts.file(sender, number, string.format("%s;%d;%s", refused, first, table.concat(ids, " ")))
return reply(room, waiting, refused, ids, holders)
