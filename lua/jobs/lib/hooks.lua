-- The points in a job's life at which a feature can act, inside the script that makes the change. The rest of the Lua
-- knows such features only through this file. A job takes part through an option in its entry, so no hook is called
-- for a plain job until it is deleted.
local entries = require("jobs.lib.entries")
local schedules = require("schedules.lib.schedules")
local windows = require("windows.lib.windows")

local hooks = {}

local function is_window(entry)
  return entries.option(entry, "window") ~= nil
end

-- The job is about to be leased. Returns the size in KiB of any arguments that this gave it.
function hooks.on_lease(entry)
  return is_window(entry) and windows.take_items(entry) or 0
end

-- An attempt failed or was lost, and the job will run again.
function hooks.on_retry(entry)
  if is_window(entry) then
    windows.note_stuck(entry)
  end
end

-- The job is about to get its outcome, in whatever state it ended, and with or without a worker. What a hook writes
-- here is stored if and only if the outcome is. Returns a size as on_lease does.
function hooks.on_end(entry, state)
  local schedule = state == "succeeded" and entries.option(entry, "schedule")
  if schedule then
    schedules.note_success(schedule, entry)
  end
  -- A window that never ran takes its items now, as the arguments that are kept with its outcome.
  return is_window(entry) and windows.take_items(entry) or 0
end

-- The job has ended, and its work has stopped.
function hooks.on_stopped(entry)
  if is_window(entry) then
    windows.release_key(entry)
  end
end

-- The records of these jobs, which had ended, have been deleted.
function hooks.on_deleted(ids)
  if redis.call("EXISTS", keys.windows) == 1 then
    windows.delete(ids)
  end
end

-- The options of an entry that a dead letter keeps when it is queued again.
function hooks.lasting_options(entry)
  return { window = entries.option(entry, "window"), schedule = entries.option(entry, "schedule") }
end

return hooks
