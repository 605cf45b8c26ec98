-- Fires one tick of a schedule. Workers race to name the tick that is due, and the first moves the
-- schedule on, so the others find it gone.
--
-- Args   schedule                   see schedules.lua
--        due_ms, following_ms       the tick that the worker takes to be due, and the one after it; or 0 to only look
--        id, task, envelope         the job
--        options                    JSON, as for submit.lua
--        uploads                    the blob of its arguments, as "1"; see blobs.lua
-- Reply  now_ms
--        next_ms                    the next tick, or 0 if none is set yet; nil if the task has another schedule
-- Cost   O(log backlog)
local blobs = require("core.blobs")
local clock = require("core.clock")
local enqueue = require("jobs.lib.enqueue")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local schedules = require("jobs.lib.schedules")
local script = require("core.script")
local turns = require("queue.lib.turns")

local function submit()
  local options = cjson.decode(args.options)
  local key = options.keys and options.keys[1] or ""
  local fits = enqueue.room(1) == 1 and not turns.is_full(key)
  if fits then
    queue.add(enqueue.store({
      id = args.id, task = args.task, domain = enqueue.domain(options), key = key, envelope = args.envelope,
      apart = blobs.attach(1, "job " .. args.id),
    }, options))
  end
  profile.count(fits and "submitted" or "shed", 1)
end

local function fire()
  local due, following = tonumber(redis.call("ZSCORE", keys.schedules, args.schedule)), tonumber(args.following_ms)
  if not due and not schedules.of_same_task(args.schedule) then
    schedules.declare(args.schedule)
    due = 0
  end
  if due == tonumber(args.due_ms) and due <= clock.ms and following > due then
    if due > 0 then
      submit()
    end
    -- After the job, so that half a script loses no tick.
    redis.call("ZADD", keys.schedules, args.following_ms, args.schedule)
    due = following
  end
  reply.now_ms, reply.next_ms = clock.ms, due or false
end

if args.uploads == "" then
  return script.write(fire)
end
return blobs.with_uploads(function()
  return script.write(fire)
end)
