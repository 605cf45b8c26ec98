-- The points in a job's life at which a feature can act, inside the script that makes the change. The rest of the Lua
-- knows such features only through this file. A job takes part through an option in its entry, so no hook is called
-- for a plain job until it is deleted.
local entries = require("jobs.lib.entries")
local flow_hooks = require("flows.lib.flow_hooks")
local flows = require("flows.lib.flows")
local schedules = require("schedules.lib.schedules")
local steps = require("flows.lib.steps")
local util = require("core.util")
local streams = require("streams.lib.streams")
local values = require("flows.lib.values")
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

local function is_in_flow(entry)
  return string.find(entry, " step=", 1, true) or string.find(entry, " flow=", 1, true)
end

-- Whether the job is to be among those that on_recorded is called with.
function hooks.wants_outcome(entry)
  return is_in_flow(entry)
end

-- The outcomes of these jobs have just been written, and their records are still there.
function hooks.on_recorded(list, ids)
  flow_hooks.on_recorded(list, ids)
end

-- The job has ended, and its work has stopped.
function hooks.on_stopped(entry)
  if is_window(entry) then
    windows.release_key(entry)
  elseif string.find(entry, " step=", 1, true) then
    steps.note_stopped(entry)
  end
end

-- The records of these jobs, which had ended, have been deleted.
function hooks.on_deleted(ids)
  if redis.call("EXISTS", keys.windows) == 1 then
    windows.delete(ids)
  end
end

-- Whether an outcome must stay, though a user wants it forgotten. Only the id of a step has a "~".
function hooks.needs_outcome(id)
  return string.find(id, "~", 1, true) and values.is_pinned(redis.call("HGET", keys.outcomes, id) or "")
end

-- The outcomes of these jobs are about to be forgotten. It is called for plain jobs too.
function hooks.on_forgotten(ids)
  if redis.call("EXISTS", keys.flow_nodes) == 1 then
    flows.forget(ids)
  end
  if redis.call("EXISTS", keys.streams) == 1 then
    streams.forget(ids)
  end
end

-- A dead letter has been made a job again. Returns whether that has been given its place.
function hooks.on_revived(entry)
  if is_in_flow(entry) then
    flow_hooks.on_revived(entry)
    return true
  end
end

-- For a job that goes on without a lease: what one would say of when it `started`, its `worker` and its `progress`.
function hooks.run_of(entry)
  local ref = entries.option(entry, "flow")
  return ref and flows.run_of(ref)
end

-- Somebody has tried to cancel a job that had ended.
function hooks.on_late_cancel(id)
  flows.halt_if_failed(id)
end

-- Whether an unfinished job goes on without a lease.
function hooks.is_under_way(id)
  return util.has(keys.flow_nodes, "job " .. id)
end

-- The options of an entry that a dead letter keeps when it is queued again.
function hooks.lasting_options(entry)
  local options = {}
  for _, name in ipairs({ "window", "buffer", "schedule", "flow", "step", "fetches", "handled", "grouped" }) do
    options[name] = entries.option(entry, name)
  end
  -- A retry of its flow may be on its way, and must find the outcome however long it takes.
  options.pinned = options.step and true
  return options
end

return hooks
