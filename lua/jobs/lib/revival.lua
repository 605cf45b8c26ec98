-- Makes a new job of a dead letter, under its old id: with its headers and its checkpoint, no attempts used, and no
-- deadline or unique value. It goes to the back, unless it is a step, whose place is that of its flow.
local attempts = require("jobs.lib.attempts")
local blobs = require("core.blobs")
local enqueue = require("jobs.lib.enqueue")
local entries = require("jobs.lib.entries")
local history = require("jobs.lib.history")
local hooks = require("jobs.lib.hooks")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local records = require("jobs.lib.records")
local util = require("core.util")

local revival = {}

-- Returns the new entry, which the caller must give a place; or nil, and "missing" or "running" as in revive.lua.
function revival.store_again(id)
  local old, envelope = records.read(id)
  local domain, key, priority = entries.place(old or "")
  if not domain or not redis.call("ZSCORE", keys.dead, id) then
    return nil, "missing"
  elseif util.has(keys.lease_records, id) then
    return nil, "running"
  end
  local options = hooks.lasting_options(old)
  options.priority = 128 - tonumber(priority, 16)
  options.keep, options.resources = entries.option(old, "keep"), select(4, entries.read(old))
  local entry = enqueue.store({
    id = id, task = select(2, entries.read(old)), domain = domain, key = key, envelope = envelope,
    apart = blobs.size("job " .. id), replaces = true, stamp = options.step and entries.stamp(old),
  }, options)
  if util.has(keys.checkpoints, id) then
    attempts.add(id, { has_checkpoint = true })
  end
  history.add_outcome(id)
  outcomes.forget_dead({ id })
  profile.count("revived", 1)
  return entry
end

-- The same, and gives it its place.
function revival.revive(id)
  local entry, why_not = revival.store_again(id)
  if entry and not hooks.on_revived(entry) then
    queue.add(entry)
  end
  return entry, why_not
end

return revival
