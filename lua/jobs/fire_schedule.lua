-- Fires one tick of a schedule. Workers race to name the tick that is due, and the first moves the
-- schedule on, so the others find it gone.
--
-- ARGV   the schedule as configure.lua has it, its task, the tick that the worker takes to be due and
--        the one after it (both in ms, or 0 to only look), the job's id, its payload, its terms as JSON
-- Reply  the time in ms, and the next tick: 0 if none is set yet, or -1 if the task has another schedule
-- Cost   O(log backlog)
local clock = require("lib.clock")
local intake = require("lib.intake")
local keys = require("lib.keys")
local profile = require("lib.profile")

local schedule, task, tick, following = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

if profile.refusal() then
  return profile.refusal()
end
profile.begin_even_if_full()

local due = tonumber(redis.call("ZSCORE", keys.schedules, schedule) or -1)
if due < 0 and not require("lib.schedules").of_same_task(schedule) then
  require("lib.schedules").declare(schedule)
  due = 0
end
if due == tick and due <= clock.ms and following > due then
  if due > 0 then
    local terms = cjson.decode(ARGV[7])
    local key = terms.keys and terms.keys[1] or ""
    local fits = intake.room(1) == 1 and not require("lib.tenants").is_full(key)
    if fits then
      require("lib.queue").add(intake.store(ARGV[5], task, ARGV[6], intake.domain(terms), key, terms))
    end
    profile.count(fits and "submitted" or "shed", 1)
    profile.wake_if_stirred()
  end
  -- After the job, so that half a script loses no tick.
  redis.call("ZADD", keys.schedules, ARGV[4], schedule)
  due = following
end
return profile.finish({ clock.ms, due })
