-- One step of a search, which does one thing to each job that it finds. Finding and acting are one script, so the job
-- that it acts on is the one that passed the filters.
--
-- Args   sender, number    see dedup.lua
--        action            "retry", "cancel" or "forget"
--        which, position   see search.lua
--        filters           see filters.lua. They must have an `until`, or a retried job that fails is retried again.
-- Reply  done              to how many jobs
--        position          of the next step, unless this was the last
--        and those of outbox.finish
-- Cost   O(100 jobs * log backlog), beside that of search.step
local blobs = require("core.blobs")
local chunks = require("streams.lib.chunks")
local effort = require("flows.lib.effort")
local entries = require("jobs.lib.entries")
local hooks = require("jobs.lib.hooks")
local messages = require("flows.lib.messages")
local profile = require("core.profile")
local retention = require("outcomes.lib.retention")
local revival = require("jobs.lib.revival")
local script = require("core.script")
local search = require("search.lib.search")
local terminate = require("jobs.lib.terminate")

local MOST_JOBS = 50
local MOST_FORGOTTEN = 100
local MOST_KIB = 1024

-- Like terminate.cancel, it returns the size in KiB of what it did, or nil if it did nothing.
local function retry(id)
  local entry = revival.revive(id)
  return entry and entries.inline_kib(entry)
end

-- Each of these returns how many it did, and whether it left some.

local function act_on_each(ids, act)
  local done, kib = 0, 0
  for i, id in ipairs(ids) do
    local size = act(id)
    done, kib = done + (size and 1 or 0), kib + (size or 0)
    if done == MOST_JOBS or done > 0 and (kib > MOST_KIB or effort.left() == 0) then
      return done, i < #ids
    end
  end
  return done, false
end

local function forget(ids)
  local done, kib, count, has_blobs = 0, 0, 0, redis.call("EXISTS", keys.blob_links) == 1
  while count < #ids and done == 0 do
    local chosen = {}
    repeat
      count = count + 1
      chosen[#chosen + 1] = not hooks.needs_outcome(ids[count]) and ids[count] or nil
      -- Freeing a blob takes about a hundredth as long as reading it would.
      kib = kib + (has_blobs and blobs.size("job " .. ids[count]) + blobs.size("result " .. ids[count]) or 0) / 102400
    until count == #ids or #chosen == MOST_FORGOTTEN or kib > MOST_KIB
    done = retention.forget_now(chosen)
  end
  chunks.delete_listed()
  return done, count < #ids
end

return script.once(function()
  local ids, position = search.step(args.action == "forget" and MOST_FORGOTTEN or MOST_JOBS, args.action == "retry")
  local done, has_left_some
  if args.action == "forget" then
    done, has_left_some = forget(ids)
  elseif args.action == "retry" then
    done, has_left_some = act_on_each(ids, retry)
  else
    done, has_left_some = act_on_each(ids, terminate.cancel)
    terminate.commit(done)
  end
  if profile.before_finish then
    messages.finish()
  end
  -- The same step again passes over those that are done.
  position = has_left_some and (args.position == "" and "1 " or args.position) or position
  return done .. (position and " " .. position or "")
end, function(summary)
  local done, position = string.match(summary, "^(%d+) ?(.*)")
  reply.done, reply.position = done + 0, position ~= "" and position
end)
