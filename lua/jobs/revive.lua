-- Queues a dead letter again, as a new job under its old id: at the back, with its headers and its checkpoint, no
-- attempts used, and no deadline or unique value.
--
-- Args   sender, number   see dedup.lua
--        id
-- Reply  status           "done", "missing" if it is no dead letter, or "running" if its work has not stopped yet
-- Cost   O(log backlog)
local attempts = require("jobs.lib.attempts")
local blobs = require("core.blobs")
local enqueue = require("jobs.lib.enqueue")
local entries = require("jobs.lib.entries")
local hooks = require("jobs.lib.hooks")
local outcomes = require("outcomes.lib.outcomes")
local profile = require("core.profile")
local queue = require("queue.lib.queue")
local records = require("jobs.lib.records")
local script = require("core.script")
local util = require("core.util")

return script.once(function()
  local old, envelope = records.read(args.id)
  local domain, key, priority = entries.place(old or "")
  if not domain or not redis.call("ZSCORE", keys.dead, args.id) then
    return "missing"
  elseif util.has(keys.lease_records, args.id) then
    return "running"
  end
  local options = hooks.lasting_options(old)
  options.priority = 128 - tonumber(priority, 16)
  options.keep, options.weight = entries.option(old, "keep"), entries.option(old, "weight")
  queue.add(enqueue.store({
    id = args.id, task = select(2, entries.read(old)), domain = domain, key = key, envelope = envelope,
    apart = blobs.size("job " .. args.id), replaces = true,
  }, options))
  if util.has(keys.checkpoints, args.id) then
    attempts.add(args.id, { has_checkpoint = true })
  end
  outcomes.forget_dead({ args.id })
  profile.count("revived", 1)
  return "done"
end, function(status)
  reply.status = status
end)
