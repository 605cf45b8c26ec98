-- Whether a profile takes in new work.
local blobs = require("core.blobs")
local profile = require("core.profile")
local script = require("core.script")

local backlog = {}

-- How many of `wanted` more jobs max_queue admits. It bounds the jobs that wait to start, other than pending ones, and
-- the items that wait for a window. A window that has not taken its items yet is counted by them.
function backlog.room(wanted)
  if not profile.max_queue then
    return wanted
  end
  local items, open_windows = unpack(redis.call("HMGET", keys.state, "windows:items", "windows:open_jobs"))
  local size = (items or 0) - (open_windows or 0) + redis.call("ZCARD", keys.queue) + redis.call("ZCARD", keys.unknown)
    + redis.call("ZCARD", keys.delayed) + redis.call("ZCARD", keys.failed_trials)
  return math.max(0, math.min(wanted, profile.max_queue - size))
end

local function admit(needs_memory)
  if profile.is_maintenance_overdue() then
    reply.maintain_first = true
    return false
  elseif profile.result_growth and redis.call("HEXISTS", keys.state, "results:full") == 1 then
    return redis.error_reply("FLEET_RESULTS_FULL profile")
  end
  profile.begin(needs_memory)
  return true
end

-- For script.once. A full Redis refuses the request.
function backlog.admit()
  return admit(true)
end

-- If Redis refused a script whose uploads it has taken, they would stay for minutes.
local function admit_uploaded()
  return admit(false)
end

-- As script.once, for new work that may come with uploads.
function backlog.take_in(change, answer)
  if args.uploads == "" then
    return script.once(change, answer, backlog.admit)
  end
  return blobs.with_uploads(function()
    return script.once(change, answer, admit_uploaded)
  end)
end

return backlog
