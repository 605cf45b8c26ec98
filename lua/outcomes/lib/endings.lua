-- Removes jobs that are ending from the keys that their entries put them in. Calls gather until the commit.
local bulk = require("core.bulk")
local entries = require("jobs.lib.entries")
local hooks = require("jobs.lib.hooks")
local key_counts = require("admission.lib.key_counts")

local endings = {}

local job_keys, with_deadlines, digests, digest_owners = {}, {}, {}, {}
local hooked, hooked_ids = {}, {}
-- This is set where it is needed, so that a script which never calls endings.add has none of the code behind the hook.
local on_recorded

-- Takes and returns what outcomes.detach does.
function endings.add(id, entry, key, state, runs_on)
  if key ~= "" then
    job_keys[#job_keys + 1] = key
  end
  if not entries.has_options(entry) then
    return 0
  end
  local unique, kib = entries.option(entry, "unique"), hooks.on_end(entry, state)
  if entries.option(entry, "deadline") then
    with_deadlines[#with_deadlines + 1] = id
  end
  if unique then
    for digest in entries.digests(unique) do
      digests[#digests + 1], digest_owners[#digests + 1] = digest, id
    end
  end
  if hooks.wants_outcome(entry) then
    hooked[#hooked + 1], hooked_ids[#hooked + 1], on_recorded = entry, id, hooks.on_recorded
  end
  if not runs_on then
    hooks.on_stopped(entry)
  end
  return kib
end

function endings.commit()
  local owned = {}
  for i, id in ipairs(bulk.call_with("HMGET", keys.unique, digests) or {}) do
    owned[#owned + 1] = id == digest_owners[i] and digests[i] or nil
  end
  bulk.call_with("HDEL", keys.unique, owned)
  bulk.call_with("ZREM", keys.deadlines, with_deadlines)
  if #job_keys > 0 then
    key_counts.count_jobs(job_keys, -1)
  end
  job_keys, with_deadlines, digests, digest_owners = {}, {}, {}, {}
end

-- Comes once the outcomes have been written.
function endings.complete()
  local list, ids = hooked, hooked_ids
  if list[1] then
    hooked, hooked_ids = {}, {}
    on_recorded(list, ids)
  end
end

return endings
