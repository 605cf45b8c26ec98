-- Queues a job for each of these ticks, and moves its schedule on. A tick that finds no room stays due.
--
-- Args   sender, number          see dedup.lua
-- Lists  ids, revisions, ticks   100 at most, as take_ticks.lua gave them
--        followings              the tick to come after each
--        job_ids, tasks, job_keys, envelopes
--        options                 JSON, for enqueue.lua and unique.lua. `earlier_ids` has those of a declared schedule
--                                under its task's aliases.
-- Reply  letters                 one for each: "+" queued, "=" skipped as an unfinished job has its unique value,
--                                "q" the queue is full, "k" its key's queue is, "-" it has fired, changed or gone
-- Cost   O(ticks * (log backlog + log schedules))
local clock = require("core.clock")
local enqueue = require("jobs.lib.enqueue")
local key_counts = require("admission.lib.key_counts")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local schedules = require("schedules.lib.schedules")
local script = require("core.script")
local unique = require("jobs.lib.unique")

-- A tick whose key is full steps aside for the others, for as long as it has waited so far, within these bounds.
local LEAST_WAIT_MS = 1000
local MOST_WAIT_MS = 60000

local ids, revisions, ticks, followings = lists.ids, lists.revisions, lists.ticks, lists.followings
local job_ids, tasks, job_keys, envelopes = lists.job_ids, lists.tasks, lists.job_keys, lists.envelopes
local all_options = lists.options

local function move_on(state, tick)
  state.tick = tick
  schedules.write(state)
  schedules.look_at(state.id, tick)
end

-- While a task is being renamed, workers with the old code keep its schedule under the old name. Whichever name comes
-- to a tick first fires it. If an old one has, this returns the tick to go on with.
local function tick_after_earlier(state, earlier_ids, following)
  for _, id in ipairs(earlier_ids) do
    local earlier = schedules.read(id)
    if earlier and earlier.when == state.when and earlier.last_tick > 0 and earlier.tick > state.tick then
      return earlier.tick
    elseif earlier and earlier.last_tick >= state.tick then
      return following
    end
  end
end

local function fire(i, room)
  local state, options = schedules.read(ids[i]), cjson.decode(all_options[i])
  if not state or state.revision ~= revisions[i] or state.tick ~= ticks[i] + 0 or state.tick > clock.ms then
    return "-"
  end
  local earlier_ids = options.earlier_ids or {}
  local later = tick_after_earlier(state, earlier_ids, followings[i] + 0)
  if later then
    move_on(state, later)
    return "-"
  end
  local twin = options.unique and unique.twin(options)
  if not twin and room == 0 then
    schedules.look_at(state.id, state.tick)
    return "q"
  elseif not twin and key_counts.is_full(job_keys[i]) then
    schedules.look_at(state.id, clock.ms + math.max(LEAST_WAIT_MS, math.min(clock.ms - state.tick, MOST_WAIT_MS)))
    return "k"
  elseif not twin then
    options.schedule = state.id
    queue.delay(enqueue.store({
      id = job_ids[i], task = tasks[i], domain = enqueue.domain(options), key = job_keys[i], envelope = envelopes[i],
    }, options), enqueue.due_ms(options))
    profile.count("submitted", 1)
    state.last_tick, state.last_job = state.tick, job_ids[i]
  end
  -- After the job, so that half a script loses no tick.
  move_on(state, followings[i] + 0)
  -- Any worker that still has the old code stores its schedule again, from the next tick on.
  for _, id in ipairs(earlier_ids) do
    schedules.remove(id)
  end
  return twin and "=" or "+"
end

return script.once(function()
  local room, letters = enqueue.room(#ids), {}
  for i = 1, #ids do
    letters[i] = fire(i, room)
    room = letters[i] == "+" and room - 1 or room
  end
  return table.concat(letters)
end, function(letters)
  reply.letters = letters
end)
